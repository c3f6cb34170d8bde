"""Edits that change one of PyTorch's settings for the whole process."""

from __future__ import annotations

from .edits import Edit
from .models import before_use, own_models
from .survey import Site, Survey

VARIED_SHAPES = 3  # an epoch's last batch makes a second one


def _set(survey: Survey, edit: Edit, code: str, models: list[Site], *chosen: bytes) -> Edit:
    """Once, before the first of these models runs, unless the source has a word of `chosen`."""
    if not any(word in source.text for source in survey.sources() for word in chosen):
        for site in models:
            edit.changes = edit.changes or before_use(site, code, edit.assumption, "torch")
    return edit


def tf32(survey: Survey) -> Edit:
    edit = Edit("tf32", "Matmuls in fp32 run on tensor cores.", changes_precision=True)
    code = 'torch.set_float32_matmul_precision("high")'
    chosen = b"matmul.allow_tf32", b"float32_matmul_precision", b"fp32_precision"
    return _set(survey, edit, code, own_models(survey) if survey.has_tf32 else [], *chosen)


def cudnn_search(survey: Survey) -> Edit:
    edit = Edit(
        "cudnn-search",
        "cuDNN times its convolutions once, and keeps the fastest.",
        "cuDNN searches again for each new shape, so inputs must keep to a few sizes.",
    )
    models = [
        site
        for site in own_models(survey)
        if survey.gpu and site.facts["has_convolutions"] and not site.facts["searches_cudnn"]
    ]
    return _set(survey, edit, "torch.backends.cudnn.benchmark = True", models, b"cudnn.")


def attention_backend(survey: Survey) -> Edit:
    edit = Edit(
        "attention-backend",
        "Attention no longer waits for cuDNN to make a plan for each new length.",
        "The lengths vary, and cuDNN would plan attention anew for each one.",
    )
    models = [
        site
        for site in survey.sites("model")
        if survey.gpu and site.facts["has_attention"] and site.facts["shapes"] >= VARIED_SHAPES
    ]
    code = "torch.backends.cuda.enable_cudnn_sdp(False)"
    return _set(survey, edit, code, models, b"_sdp(", b"sdpa_kernel", b"sdp_kernel")


def no_validation(survey: Survey) -> Edit:
    edit = Edit(
        "no-validation",
        "torch.distributions no longer waits for the GPU to check each argument and sample.",
        "A NaN or a sample that is out of range no longer raises in torch.distributions.",
    )
    code = "torch.distributions.Distribution.set_default_validate_args(False)"
    models = survey.sites("model") if survey.sites("validation") else []
    return _set(survey, edit, code, models, b"validate_args")
