"""Recognises the key-value caches of Transformers."""

from __future__ import annotations

import sys
from typing import Any


def cache_name(arguments: dict[str, Any]) -> str:
    """The keyword that holds one, which differs between releases. Empty if there is none."""
    kind = getattr(sys.modules.get("transformers.cache_utils"), "Cache", ())
    return next((name for name, value in arguments.items() if isinstance(value, kind)), "")


def is_decoding(kwargs: dict[str, Any]) -> bool:
    """Whether the call goes on with an answer whose prompt is in one of static-cache's caches."""
    return getattr(kwargs.get(cache_name(kwargs)), "is_decoding", False)
