"""A script that asks Lightning for several GPUs finds them, and its one process stands for all."""

from __future__ import annotations

import os
from typing import Any

from ..core.imports import when_imported
from ..core.patches import APPLIES, Function, lasting


def _offering_gpus(plain: Function) -> Function:
    def make(trainer: Any, *args: Any, **kwargs: Any) -> None:
        wanted = kwargs.get("devices")
        count = len(wanted) if isinstance(wanted, (list, tuple)) else wanted
        if str(count).isdecimal():
            os.environ.setdefault("LOCAL_WORLD_SIZE", str(count))
            kwargs["devices"] = count
        plain(trainer, *args, **kwargs)

    return make


def _offer_gpus(module: Any) -> None:
    lasting.add(vars(module).get("Trainer") or module.Fabric, "__init__", _offering_gpus, APPLIES)


def _start_no_others(module: Any) -> None:
    def launch(launcher: Any) -> None:
        ranks = launcher.num_processes * launcher.num_nodes
        os.environ.update(LOCAL_RANK="0", WORLD_SIZE=str(ranks))

    module._SubprocessScriptLauncher._call_children_scripts = launch


def install() -> None:
    for package in ("lightning.pytorch", "pytorch_lightning"):
        when_imported(f"{package}.trainer.trainer", _offer_gpus)
    when_imported("lightning.fabric.fabric", _offer_gpus)
    for package in ("lightning.pytorch", "pytorch_lightning", "lightning.fabric"):
        when_imported(f"{package}.strategies.launchers.subprocess_script", _start_no_others)
