"""Many names on one axis, and the check of the fit that they come from."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from imc_prob._results.posterior import Posterior
from imc_prob.plots._axes import plain

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_LONGEST_LABEL = 32


def check_posterior(fit: Any) -> None:
    """Require draws."""
    if not isinstance(fit, Posterior):
        raise TypeError(f"Pass the result of fit or sample_prior, not {type(fit).__name__}.")


def label_ticks(ax: "Axes", axis: str, names: Iterable[Any]) -> None:
    """Put names at 0, 1, ... of the "x" or "y" axis, in type small enough not to overlap."""
    texts = [plain(_shortened(str(name))) for name in names]
    box = ax.get_window_extent()
    points = (box.width if axis == "x" else box.height) * 72 / ax.figure.dpi
    size = min(9.0, max(3.0, 0.8 * points / max(len(texts), 1)))
    if axis == "x":
        ax.set_xticks(range(len(texts)), texts, fontsize=size, rotation=90)
    else:
        ax.set_yticks(range(len(texts)), texts, fontsize=size)


def _shortened(text: str) -> str:
    # The end is kept, since that is where the categories of one column differ.
    half = _LONGEST_LABEL // 2
    return text if len(text) <= _LONGEST_LABEL else f"{text[: half - 1]}…{text[-half:]}"
