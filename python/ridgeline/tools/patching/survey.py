"""What hooks/check/survey.py saw of the job, joined to the user's source."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import libcst as cst

from .source import Source


@dataclass(frozen=True)
class Site:
    source: Source
    line: int
    name: str
    facts: dict[str, Any]

    def call(self) -> cst.Call | None:
        """That makes the thing here, if it does so by the name of its class."""
        return next((c for c in self.source.calls_of(self.name) if self.is_in(c)), None)

    def is_in(self, node: cst.CSTNode) -> bool:
        return self.line in self.source.lines_of(node)


def _root_of(main: Path) -> Path:
    """Of the repository that holds the script. With none, the working folder or its own."""
    here = Path.cwd().resolve()
    start = main.parent if main.is_file() and not main.is_relative_to(here) else here
    repository = next(
        (folder for folder in (start, *start.parents) if (folder / ".git").exists()), None
    )
    return repository or start


class Survey:
    def __init__(self, content: dict[str, Any]) -> None:
        self.device: str = content["device"]
        self.gpu: str = content["gpu"]
        self.versions: list[str] = content["versions"]
        self.has_tf32: bool = content["has_tf32"]
        self.has_bf16 = self.has_tf32 or self.device == "cpu"
        self.cores: int = content["cores"]
        self.files = [path for path in map(Path, content["files"]) if path.is_file()]
        # The hooks note no line of an installed library, so the first is the user's own.
        files = [Path(site["file"]) for site in content["sites"]]
        main = Path(content["main"])
        self.root = _root_of(main if main in files or not files else files[0])
        self._sources: dict[Path, Source | None] = {}
        self._sites = [
            (facts["kind"], Site(source, facts["line"], facts["name"], facts))
            for facts in content["sites"]
            if (source := self._read(Path(facts["file"])))
        ]
        self.main = self._sources.get(main)

    def sites(self, *kinds: str) -> list[Site]:
        return [site for kind, site in self._sites if kind in kinds]

    def sources(self) -> list[Source]:
        return [source for source in self._sources.values() if source]

    def _read(self, path: Path) -> Source | None:
        if path not in self._sources:
            self._sources[path] = None
            if path.is_relative_to(self.root) and path.is_file():
                try:
                    self._sources[path] = Source(path, os.fspath(path.relative_to(self.root)))
                except cst.ParserSyntaxError:
                    return None  # such as a notebook
        return self._sources[path]
