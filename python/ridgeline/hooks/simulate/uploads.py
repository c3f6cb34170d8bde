"""Notices the job sending anything but a request to download, which no isolation could undo."""

from __future__ import annotations

import os
import re
import socket
import subprocess
from collections.abc import Callable
from typing import Any

from ..core.imports import when_imported
from ..core.patches import APPLIES, lasting

# A request that only reads, the Hub's query for a file's size, and a record of TLS, whose content
# was seen before it was encrypted.
_HARMLESS = re.compile(
    rb"(GET|HEAD|OPTIONS|CONNECT) |(POST /api/\S+/paths-info/)|[\x14-\x17]\x03[\x01-\x04]"
)
_NETWORKS = (socket.AF_INET, socket.AF_INET6)
_START_BYTES = 512


def watch(before_upload: Callable[[], None], before_program: Callable[[], None]) -> None:
    awaiting_body: set[int] = set()  # connections that have sent the head of a query

    def look(connection: Any, data: Any = b"", *_: Any, **__: Any) -> None:
        if getattr(connection, "family", socket.AF_INET) not in _NETWORKS:
            return
        start = bytes(memoryview(data).cast("B")[:_START_BYTES])
        found = _HARMLESS.match(start)
        if start and not found and id(connection) not in awaiting_body:
            before_upload()
        (awaiting_body.add if found and found[2] else awaiting_body.discard)(id(connection))

    def look_at_parts(connection: Any, parts: Any, *_: Any, **__: Any) -> None:
        if isinstance(parts, (list, tuple)) and parts:  # an iterator would be used up
            look(connection, parts[0])

    def watch_tls(ssl: Any) -> None:
        for kind, name in (
            (ssl.SSLSocket, "send"),
            (ssl.SSLSocket, "write"),
            (ssl.SSLObject, "write"),
        ):
            lasting.before(kind, name, look, APPLIES)

    for name in ("send", "sendall", "sendto"):
        lasting.before(socket.socket, name, look, APPLIES)
    lasting.before(socket.socket, "sendmsg", look_at_parts, APPLIES)
    when_imported("ssl", watch_tls)
    for owner, name in (
        (subprocess.Popen, "__init__"),
        (os, "system"),
        (os, "execv"),
        (os, "execve"),
    ):
        lasting.before(owner, name, lambda *_, **__: before_program(), APPLIES)
