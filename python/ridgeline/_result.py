"""What every result can do. results.py has their fields."""

from __future__ import annotations

import dataclasses
import html
import json
import types
import typing
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    import pandas

AnyResult = TypeVar("AnyResult", bound="Result")


def _build(kind: Any, value: Any) -> Any:
    origin, parts = typing.get_origin(kind), typing.get_args(kind)
    if value is None:
        return None
    if origin is types.UnionType:
        return _build(parts[0], value)
    if origin in (list, tuple):
        return origin(_build(parts[0], item) for item in value)
    if isinstance(kind, type) and dataclasses.is_dataclass(kind):
        hints = typing.get_type_hints(kind)
        names = (field.name for field in dataclasses.fields(kind))
        return kind(**{name: _build(hints[name], value[name.rstrip("_")]) for name in names})
    return kind(value)


@dataclass(frozen=True, repr=False)
class Result:
    """Prints as the command does, and shows as a page in a notebook."""

    _json: str
    _text: str
    _html: str

    @classmethod
    def _load(cls: type[AnyResult], json_text: str, text: str, page: str) -> AnyResult:
        forms = {"_json": json_text, "_text": text, "_html": page}
        return _build(cls, {**json.loads(json_text), **forms})

    def __repr__(self) -> str:
        return self._text

    def _repr_html_(self) -> str:
        return (
            f'<iframe title="ridgeline" sandbox="allow-scripts" srcdoc="{html.escape(self._html)}" '
            'style="width: 100%; height: 760px; border: 0"></iframe>'
        )

    def to_html(self) -> str:
        """The page that `--html` writes."""
        return self._html

    def to_dict(self) -> dict[str, Any]:
        """Every field of the command's JSON."""
        return json.loads(self._json)

    def table(self, name: str) -> pandas.DataFrame:
        """One of the JSON's lists, such as "ops", "kernels", "fixes" or "idle". Needs pandas."""
        import pandas

        tables = {key: rows for key, rows in self.to_dict().items() if isinstance(rows, list)}
        if name not in tables:
            raise KeyError(f"there is no table named {name!r}; there are {', '.join(tables)}")
        return pandas.DataFrame(tables[name])
