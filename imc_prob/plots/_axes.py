"""What all plots share."""

from collections.abc import Iterable
from typing import Any

import matplotlib.pyplot as plt
from matplotlib.axes import Axes
from matplotlib.transforms import ScaledTranslation

from imc_prob._results.posterior import Posterior

Legend = list[tuple[Any, str]]  # artists and their texts
_LONGEST_LABEL = 32


def axes_or_new(ax: Axes | None, size: tuple[float, float] = (7.0, 4.5)) -> Axes:
    return plt.subplots(figsize=size, layout="constrained")[1] if ax is None else ax


def plain(text: Any) -> str:
    """Keep a user's text from being typeset as mathematics."""
    return str(text).replace("$", r"\$")


def add_legend(ax: Axes, entries: Legend, **options: Any) -> None:
    """Add a legend whose texts are shown as they are."""
    # Matplotlib hides labels that start with an underscore, so they are set afterwards.
    legend = ax.legend([artist for artist, _ in entries], [" "] * len(entries), **options)
    for label, (_, text) in zip(legend.get_texts(), entries, strict=True):
        label.set_text(plain(text))


def add_legend_above(ax: Axes, entries: Legend, ncols: int = 3, **options: Any) -> None:
    place = {"loc": "lower center", "bbox_to_anchor": (0.5, 1)}
    add_legend(ax, entries, **place, ncols=ncols, frameon=False, **options)


def add_legend_below(ax: Axes, entries: Legend) -> None:
    """Add a legend under the label of the x axis, where it can cover no line."""
    below = ax.transAxes + ScaledTranslation(0, -0.5, ax.figure.dpi_scale_trans)  # inches
    room = 17 * ax.bbox.width / ax.figure.dpi  # about so many letters
    widths = sorted(len(text) + 6 for _, text in entries)
    place = {"loc": "upper center", "bbox_to_anchor": (0.5, 0), "bbox_transform": below}
    columns = 2 if sum(widths[-2:]) <= room else 1
    add_legend(ax, entries, **place, ncols=columns, fontsize="small", frameon=False)


def check_result(given: Any, kind: type = Posterior, source: str = "fit or sample_prior") -> None:
    if not isinstance(given, kind):
        raise TypeError(f"Pass the result of {source}, not {type(given).__name__}.")


def label_ticks(ax: Axes, axis: str, names: Iterable[Any]) -> None:
    """Put names at 0, 1, ... of the "x" or "y" axis, in type small enough not to overlap."""
    half = _LONGEST_LABEL // 2  # the end is kept: there the categories of one column differ
    texts = [
        plain(text if len(text) <= _LONGEST_LABEL else f"{text[: half - 1]}…{text[-half:]}")
        for text in map(str, names)
    ]
    box = ax.get_window_extent()
    points = (box.width if axis == "x" else box.height) * 72 / ax.figure.dpi
    size = min(9.0, max(3.0, 0.8 * points / max(len(texts), 1)))
    if axis == "x":
        ax.set_xticks(range(len(texts)), texts, fontsize=size, rotation=90)
    else:
        ax.set_yticks(range(len(texts)), texts, fontsize=size)
