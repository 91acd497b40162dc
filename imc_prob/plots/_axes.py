"""What all plots share."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def axes_or_new(ax: "Axes | None", size: tuple[float, float] = (7.0, 4.5)) -> "Axes":
    """Give the user's axes, or those of a new figure."""
    if ax is not None:
        return ax
    import matplotlib.pyplot as plt

    return plt.subplots(figsize=size, layout="constrained")[1]


def plain(text: Any) -> str:
    """Keep a user's text from being typeset as mathematics."""
    return str(text).replace("$", r"\$")


def add_legend(ax: "Axes", entries: list[tuple[Any, str]], **options: Any) -> None:
    """Add a legend of (artist, text), where the text is shown as it is."""
    # Matplotlib hides labels that start with an underscore, so they are set afterwards.
    legend = ax.legend([artist for artist, _ in entries], [" "] * len(entries), **options)
    for label, (_, text) in zip(legend.get_texts(), entries, strict=True):
        label.set_text(plain(text))


def add_legend_below(ax: "Axes", entries: list[tuple[Any, str]]) -> None:
    """Add a legend under the label of the x axis, where it can cover no line."""
    from matplotlib.transforms import ScaledTranslation

    below = ax.transAxes + ScaledTranslation(0, -0.5, ax.figure.dpi_scale_trans)  # inches
    room = 17 * ax.bbox.width / ax.figure.dpi  # about so many letters
    widths = sorted(len(text) + 6 for _, text in entries)
    place = {"loc": "upper center", "bbox_to_anchor": (0.5, 0), "bbox_transform": below}
    columns = 2 if sum(widths[-2:]) <= room else 1
    add_legend(ax, entries, **place, ncols=columns, fontsize="small", frameon=False)
