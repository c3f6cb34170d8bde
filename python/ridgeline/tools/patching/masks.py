"""Edits to indexing by a mask, which waits for the GPU to count the elements."""

from __future__ import annotations

import libcst as cst
from libcst import matchers as m

from .edits import Edit
from .source import Change
from .survey import Survey


def _masked(tensor: str, mask: str) -> m.Subscript:
    index = m.Index(m.SaveMatchedNode(m.Name(), mask))
    return m.Subscript(m.SaveMatchedNode(m.Name(), tensor), [m.SubscriptElement(index)])


_MASKED_COPY = m.Assign([m.AssignTarget(_masked("to", "mask"))], _masked("of", "read_mask"))


def masked_copies(survey: Survey) -> Edit:
    edit = Edit(
        "masked-copy",
        "torch.where chooses the elements on the GPU, so the host need not wait to count them.",
        "The mask must have the shape of both tensors.",
    )
    for site in survey.sites("masked_write"):
        source = site.source
        for assign in source.find(cst.Assign) if site.facts["is_by_element"] else ():
            found = m.extract(assign, _MASKED_COPY) if site.is_in(assign) else None
            names = {key: cst.ensure_type(at, cst.Name).value for key, at in (found or {}).items()}
            if not names or names["mask"] != names["read_mask"]:
                continue
            # In place, since others may have the tensor too.
            code = "{to}.copy_(torch.where({mask}, {of}, {to}))".format(**names)
            new = cst.Expr(cst.parse_expression(code))
            edit.changes.append(Change(source, assign, lambda _, new=new: new, needs="torch"))  # type: ignore[misc]
            edit.comment_on(source, assign)
    return edit
