"""Recognises the key-value caches of Transformers."""

from __future__ import annotations

import sys
from typing import Any


def is_cache(value: Any) -> bool:
    return isinstance(value, getattr(sys.modules.get("transformers.cache_utils"), "Cache", ()))


def cache_name(arguments: dict[str, Any]) -> str:
    """The keyword that holds one, which differs between releases. Empty if there is none."""
    return next((name for name, value in arguments.items() if is_cache(value)), "")
