"""The columns that say more of an observation than its value: reading them, and writing them."""

from collections.abc import Callable, Mapping

import numpy as np
import pandas as pd

from imc_prob._data.parsing import means_missing, parse_number, to_numbers
from imc_prob._data.tables import Columns, factorize, show
from imc_prob._support.types import Array

Describe = Callable[[int], str]

NOISE_ROLES = ("trials", "precision")  # what the law of a new observation depends on, given x
MOST_TRIALS = 1e15  # whole numbers are exact in floating point up to about here
_SIDES = {"left": -1, "none": 0, "right": 1}
_PURPOSES = {
    "offset": "the offset",
    "censored": "the side of censoring, which is 'none' for an exact value",
    "trials": "the trials; with 1 on every line, the mean is a probability",
    "precision": "the precision, on which the noise of a new observation depends",
}


def read_columns(
    table: Columns,
    names: Mapping[str, str],
    keep: Array | slice,
    describe: Describe,
    values: Array | None = None,
) -> dict[str, Array]:
    """Read the kept lines by role. A line whose value is NaN needs no trials or precision."""
    columns = {}
    for role, name in names.items():
        column, where = table[table.require(name, _PURPOSES[role])][keep], f"Column {name!r}"
        if role == "censored":
            columns[role] = _read_sides(column, name, describe)
            continue
        numbers = columns[role] = to_numbers(column, where, describe)
        if values is not None and role in NOISE_ROLES:
            numbers[np.isnan(numbers) & np.isnan(values)] = 1.0
        if (gaps := np.isnan(numbers)).any():
            verb = "are" if role == "trials" else "is"
            raise ValueError(
                f"The {role} {name!r} {verb} missing for {describe(int(gaps.argmax()))}."
            )
        if role == "trials":
            _check_trials(numbers, values, name, describe)
        elif role == "precision":
            bad = (numbers < 1e-100) | (numbers > 1e100)
            rule = f"The precision {name!r} must be positive (from 1e-100 to 1e100)"
            _refuse(bad, numbers, describe, rule, " Drop a line that carries no information.")
    return columns


def as_column(role: str, values: Array) -> Array:
    """Give a role's column as a user writes it."""
    if role == "censored":
        return np.array(list(_SIDES), dtype=object)[values + 1]
    return values.astype(np.int64) if role == "trials" else values


def _refuse(bad: Array, numbers: Array, describe: Describe, rule: str, fix: str = "") -> None:
    if bad.any():
        line = int(bad.argmax())
        raise ValueError(f"{rule}, but {describe(line)} has {numbers[line]:.15g}.{fix}")


def _check_trials(trials: Array, values: Array | None, name: str, describe: Describe) -> None:
    rule = f"The trials {name!r} must be whole numbers from 0 to {MOST_TRIALS:g}"
    _refuse((trials < 0) | (trials % 1 != 0) | (trials > MOST_TRIALS), trials, describe, rule)
    if values is None:
        return
    rule = "With trials=, a value is a whole number of successes from 0 up"
    fix = " For a share, multiply it by the trials and round."
    _refuse((values < 0) | (values % 1 > 0), values, describe, rule, fix)
    if (above := values > trials).any():
        line = int(above.argmax())
        raise ValueError(
            f"There are more successes than trials for {describe(line)}: {values[line]:.0f} of "
            f"{trials[line]:.0f}. The trials {name!r} must count successes and failures together."
        )


def _read_sides(column: pd.Series, name: str, describe: Describe) -> Array:
    """Give -1 for left, 1 for right, and 0 for none or a gap, as which pandas reads "None"."""
    codes, distinct = factorize(column, f"Column {name!r}")
    sides = np.zeros(len(distinct) + 1, dtype=np.int8)
    for code, label in enumerate(distinct):
        if isinstance(label, str) and label.strip().casefold() in _SIDES:
            sides[code] = _SIDES[label.strip().casefold()]
        elif not means_missing(label) or label.strip() == "?":
            fix = (
                " A mark does not say on which side of the limit the true value lies. If it lies "
                f"below, use np.where(table[{name!r}], 'left', 'none'); if above, 'right'."
            )
            raise ValueError(
                f"Column {name!r} must say 'left', 'right' or 'none', but has {show(label)} for "
                f"{describe(int(np.argmax(codes == code)))}."
                + fix
                * (parse_number(label) in (0, 1))
            )
    return sides[codes]
