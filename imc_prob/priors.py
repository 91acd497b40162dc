"""Priors on the entries of P and Q.

`IMC` takes one of these objects, its name (``"spike_slab"``, ``"laplace"`` or ``"normal"``) or a
pair, for P and for Q. A number is fixed, in the raw units of the features and the response.
None is learned, relative to the size of each feature and of the response.
"""

from dataclasses import KW_ONLY, dataclass
from typing import ClassVar

from imc_prob._checks import check_optional_positive, check_probability

__all__ = ["Laplace", "Normal", "SpikeSlab"]


@dataclass(frozen=True)
class SpikeSlab:
    """Each entry is ``Normal(0, slab_sd)`` with probability ``inclusion``, else in the spike.

    Parameters
    ----------
    inclusion : float, optional
        In (0, 1). If None, each component learns its own.
    slab_sd : float, optional
        Learned if None, and shared by the components.
    spike_ratio : float
        The spike's sd over the slab's, in [0, 1). 0 is a point mass at zero, which NUTS cannot
        sample.
    """

    inclusion: float | None = None
    slab_sd: float | None = None
    _: KW_ONLY
    spike_ratio: float = 0

    name: ClassVar[str] = "spike_slab"

    def __post_init__(self) -> None:
        if self.inclusion is not None:
            check_probability("inclusion", self.inclusion)
        check_optional_positive("slab_sd", self.slab_sd)
        if self.spike_ratio != 0:
            check_probability("spike_ratio, unless it is 0,", self.spike_ratio)

    @property
    def _scale(self) -> float | None:
        return self.slab_sd


@dataclass(frozen=True)
class Laplace:
    """Each entry p has density ``exp(-|p| / scale) / (2 scale)``.

    Parameters
    ----------
    scale : float, optional
        If None, each component learns its own.
    """

    scale: float | None = None

    name: ClassVar[str] = "laplace"

    def __post_init__(self) -> None:
        check_optional_positive("scale", self.scale)

    @property
    def _scale(self) -> float | None:
        return self.scale


@dataclass(frozen=True)
class Normal:
    """Each entry is ``Normal(0, sd)``.

    Parameters
    ----------
    sd : float, optional
        If None, each component learns its own.
    """

    sd: float | None = None

    name: ClassVar[str] = "normal"

    def __post_init__(self) -> None:
        check_optional_positive("sd", self.sd)

    @property
    def _scale(self) -> float | None:
        return self.sd
