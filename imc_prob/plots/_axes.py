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
