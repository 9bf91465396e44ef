"""Results that are dicts, and that show as the command's tables."""

import json
from html import escape
from typing import Any

# A notebook shows this many rows of each list.
_MOST_ROWS = 500


def _cell(value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(map(_cell, value))
    return "" if value is None else f"{value:.6g}" if isinstance(value, float) else str(value)


def _table(caption: str, rows: list[list[Any]]) -> str:
    def line(tag: str, cells: list[Any]) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(_cell(it))}</{tag}>" for it in cells) + "</tr>"

    body = "".join(line("td", it) for it in rows[1 : 1 + _MOST_ROWS])
    if (more := len(rows) - 1 - _MOST_ROWS) > 0:
        body += line("td", [f"and {more:,} more"])
    return f"<table><caption>{escape(caption)}</caption>{line('th', rows[0])}{body}</table>"


class Shown(dict[str, Any]):
    """The fields of a command's `--json`."""

    _text: str

    @classmethod
    def of(cls, fields: str, text: str) -> "Shown":
        shown = cls(json.loads(fields))
        shown.setdefault("warnings", [])
        shown._text = text.rstrip()
        return shown

    def __repr__(self) -> str:
        return self._text

    def _repr_html_(self) -> str:
        tables, rest = [], [["field", "value"]]
        for name, value in self.items():
            if isinstance(value, list) and value and isinstance(value[0], dict):
                heads = list(dict.fromkeys(key for it in value for key in it if key != "curve"))
                tables.append(
                    _table(name, [heads, *([it.get(of) for of in heads] for it in value)])
                )
            elif value not in (None, []):
                rest.append([name, value])
        return "".join([*tables, _table("", rest)])
