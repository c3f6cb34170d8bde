"""What the hooks say to the user."""

from __future__ import annotations

import contextlib
import sys
import warnings
from collections.abc import Iterator


def warn(message: str) -> None:
    with contextlib.suppress(OSError, ValueError):  # the job may have closed its stderr
        stream = getattr(sys.stderr, "unmuted", sys.stderr)  # an audit mutes only the job
        print(f"ridgeline: {message}", file=stream, flush=True)


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """PyTorch's warnings about our use of it mean nothing to the user."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield
