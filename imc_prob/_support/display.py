"""The plain-text and HTML summaries that objects show of themselves."""

from collections.abc import Iterable, Mapping
from html import escape
from typing import Any

_PLAIN = "tex2jax_ignore mathjax_ignore"  # stops notebooks from typesetting text between two $


def text_summary(title: str, fields: Mapping[str, str], notes: Iterable[str] = ()) -> str:
    """Lay out a title, aligned ``name  value`` lines and closing notes."""
    width = max(map(len, fields), default=0)
    lines = [f"  {name:<{width}}  {value}" for name, value in fields.items()]
    return "\n".join([title, *lines, *(f"  {note}" for note in notes)])


def html_summary(title: str, fields: Mapping[str, str], notes: Iterable[str] = ()) -> str:
    """Lay out the same as `text_summary` for a notebook, with all text escaped."""
    left = 'style="text-align: left"'
    lines = "".join(
        f"<tr><th {left}>{escape(name)}</th><td {left}>{escape(value)}</td></tr>"
        for name, value in fields.items()
    )
    paragraphs = "".join(f"<p>{escape(note)}</p>" for note in notes)
    heading = f"<strong>{escape(title)}</strong>"
    return f'<div class="{_PLAIN}">{heading}<table>{lines}</table>{paragraphs}</div>'


def table_summary(title: str, table: Any, notes: list[str], index: bool, *, html: bool) -> str:
    options = {"float_format": "{:.3g}".format, "na_rep": "-", "index": index}
    if not html:
        return text_summary(title, {}, table.to_string(**options).splitlines() + notes)
    shown = table.to_html(**options, classes=_PLAIN)
    return html_summary(title, {}) + shown + html_summary("", {}, notes)


class Summarised:
    """Gives ``__repr__`` and ``_repr_html_`` to a class that has ``_summary``.

    A dataclass needs ``repr=False`` to keep this ``__repr__``.
    """

    def _summary(self) -> tuple[str, Mapping[str, str], Iterable[str]]:
        """Return the title, the fields and the notes."""
        raise NotImplementedError

    def __repr__(self) -> str:
        return text_summary(*self._summary())

    def _repr_html_(self) -> str:
        return html_summary(*self._summary())
