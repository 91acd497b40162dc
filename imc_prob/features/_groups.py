"""The groups as a user names them. `imc_prob._data` learns their bases."""

from imc_prob._data.bases import FeatureGroup, request_of
from imc_prob._support.types import Matrix, Table


class Kernel(FeatureGroup):
    """Similarities between ids, such as those of molecules, species or places.

    Each latent component gains a Gaussian process with covariance ``g**2 * K / mean(diag(K))``,
    where g is learned. With more than 500 observed ids this is an approximation: a truncated basis
    of at most 500 columns, which `Data` reports.

    Parameters
    ----------
    similarities : DataFrame or array, shape (n, n)
        Symmetric and positive semi-definite, perhaps singular; small negative eigenvalues are
        dropped. The ids are the header, and the index or else the first column; in an array, the
        positions. It may list ids without observations. `Data` copies only what it needs.

        At prediction: a line for each new id, with a column for each id that has observations.
        A new id with no column of its own is taken to have the mean of the fit's diagonal.
    """

    def __init__(self, similarities: Table | Matrix) -> None:
        is_lazy = hasattr(type(similarities), "collect")
        super().__init__("kernel", detail=similarities.collect() if is_lazy else similarities)

    def __repr__(self) -> str:
        shape = getattr(request_of(self).detail, "shape", ())
        return f"Kernel({' x '.join(f'{n:,}' for n in shape) or '...'})"


class Smooth(FeatureGroup):
    """A smooth function of one or two columns of the feature table.

    It is a centred Gaussian process with the Matern kernel ``(1 + d) * exp(-d)``, where d is
    ``sqrt(3)`` times the distance in standard deviations of each column. It is approximated by at
    most 30 basis functions, or 100 for two columns. The columns stay linear features too.

    Parameters
    ----------
    *columns : str
        One or two columns of numbers or dates, such as ``"lat", "lon"``.
    """

    def __init__(self, *columns: str) -> None:
        names = tuple(_column_name("Smooth", column) for column in columns)
        if len(names) not in (1, 2) or len(set(names)) < len(names):
            raise ValueError(
                f"Smooth takes one column or two different ones, not {list(names)}. For more, give "
                "several Smooths, or a Kernel."
            )
        super().__init__("smooth", names)

    def __repr__(self) -> str:
        return f"Smooth({', '.join(map(repr, request_of(self).columns))})"


class Tags(FeatureGroup):
    """A column of the feature table with several labels in a field, such as ``"comedy|drama"``.

    Each tag gets a sparse column of its own. Order, repeats, letter case and surrounding spaces do
    not matter, and an empty field has no tags.

    Parameters
    ----------
    column : str
        Its fields are text, or lists of tags.
    sep : str
        The text between two tags.
    """

    def __init__(self, column: str, sep: str = "|") -> None:
        if not (isinstance(sep, str) and sep):
            raise ValueError(f"sep must be the text between two tags, such as '|', not {sep!r}.")
        super().__init__("tags", (_column_name("Tags", column),), sep)

    def __repr__(self) -> str:
        request = request_of(self)
        return f"Tags({request.columns[0]!r}, sep={request.detail!r})"


class Pattern(FeatureGroup):
    """Which cells an id has observed, whatever their values: the films that a user chose to rate.

    Its features are the 30 leading principal components of the 0/1 matrix of training cells, with
    each line divided by the root of its count, and the log of that count. An id without
    observations has no pattern, and gets the prior.
    """

    def __init__(self) -> None:
        super().__init__("pattern")

    def __repr__(self) -> str:
        return "Pattern()"


def _column_name(group: str, column: object) -> str:
    if not isinstance(column, str | int):
        raise TypeError(
            f"{group} takes the names of columns in the feature table, one by one, not "
            f"{type(column).__name__}."
        )
    return str(column)
