"""Confidence limits from held-out observations, for any fit and with no truth."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from imc_prob._data import Cells, Data, records_of
from imc_prob._results.act.held_out import KINDS, kinds_of, read_held_out
from imc_prob._results.fit import Fit, fit_of
from imc_prob._results.point_estimate import PointEstimate
from imc_prob._results.posterior import Posterior
from imc_prob._results.predict import prediction
from imc_prob._studies.methods import predicted_columns
from imc_prob._studies.scores import effective_units, mean_limits, share_limits
from imc_prob._support.checks import check_probability
from imc_prob._support.display import Summarised
from imc_prob._support.types import Array, Table
from imc_prob._tables.columns import Columns
from imc_prob.likelihoods._by_support import are_whole

_FEWEST_UNITS = 8
_USUAL = ["row", "col", "value"]
_PROBES = np.array([0.25, 0.75, 1.25, 1.75])  # values of x, to see how variance follows the mean
_CONTRADICTION = 0.999  # the confidence at which an error below zero refutes the noise's variance


@dataclass(frozen=True, repr=False, eq=False)
class Certificate(Summarised):
    """What `certify` returns.

    Attributes
    ----------
    table : pandas.DataFrame
        The lines are ``"risk"``, the mean of ``(y - prediction)^2``; ``"error"``, that of
        ``(E y - prediction)^2``; and ``"coverage"``, the share of y inside the intervals. The
        columns are ``estimate``, the limits ``lower`` and ``upper``, what a posterior itself has
        ``claimed`` for these cells, and a ``note`` on what the line rests on.
    confidence : float
    held_out : str
        The numbers and kinds of observations. The limits speak of more that are drawn alike.
    """

    table: pd.DataFrame
    confidence: float
    held_out: str

    def _summary(self) -> tuple[str, Mapping[str, str], list[str]]:
        fields = {"held out": self.held_out}
        for name, (estimate, lower, upper, claimed, _) in self.table.iterrows():
            parts = {f"{estimate:.3g}": estimate, f"from {lower:.3g} to {upper:.3g}": upper}
            parts[f"the posterior claims {claimed:.3g}"] = claimed
            said = [text for text, number in parts.items() if not np.isnan(number)]
            fields[str(name)] = ", ".join(said) or "none"
        notes = [f"{name}: {note}." for name, note in self.table["note"].items()]
        return f"Certificate: {100 * self.confidence:g}% confidence limits", fields, notes


def certify(
    fit: Any,
    held_out: Table,
    *,
    confidence: float = 0.95,
    prob: float = 0.9,
    train: Data | None = None,
    row_features: Any = None,
    col_features: Any = None,
) -> Certificate:
    """Give confidence limits for a fit's risk, error and coverage, whether or not it is right.

    Parameters
    ----------
    fit : Posterior, PointEstimate or a rival
        A rival's ``predict(cells)`` gives an array of means, or a table with ``"mean"`` and
        perhaps ``"lower"`` and ``"upper"``.
    held_out : DataFrame, dict of columns or Data
        Observations that took no part in making or choosing the fit, drawn as future ones will
        be. Those that the fit has seen are refused, and so are censored data.
    confidence : float
        Of each line's two-sided limits.
    prob : float
        The probability of a posterior's intervals. For discrete values they hold at least that.
    train : Data, optional
        What a rival was fitted to. Without it every id counts as new, which widens the limits, and
        seen observations cannot be found. A table must then have just the two ids and the value,
        in that order, or else name them ``row``, ``col`` and ``value``.
    row_features, col_features : optional
        As for `Posterior.predict`.

    Returns
    -------
    Certificate
        Its limits of the risk and the error are approximate, and too narrow under very heavy tails.
        ``risk = error + Var y``, so the error is known only to lie between 0 and the risk, unless
        every held-out cell is repeated or the likelihood has nothing to learn.
    """
    check_probability("confidence", confidence)
    check_probability("prob", prob)
    features = row_features, col_features
    own = fit_of(fit) if isinstance(fit, Posterior | PointEstimate) else None
    if own is None:
        cells, asked = _for_a_rival(held_out, train, features)
    elif train is not None:
        raise ValueError("train= is for a rival: this fit holds its own data, so leave it out.")
    else:
        own.require_whole("certify", "Give it an object whose predict(cells) is your prediction.")
        cells = read_held_out(own.records, held_out, features, "certify")
    kinds = kinds_of(cells) if own or train is not None else np.full(len(cells), 3)
    clusters = _clusters(cells, kinds)
    found = _predictions(own, cells, prob) if own else predicted_columns(fit, asked)
    y = found.get("y", np.asarray(cells.values))
    loss = (y - found["mean"]) ** 2
    # Rare bits or counts may all be 0 here, and then show nothing of what a 1 costs.
    limits = partial(mean_limits, clusters=clusters, step=float(are_whole(y)))
    risk, lower, upper = limits(loss, confidence=confidence)
    lines = {
        "risk": (risk, max(lower, 0.0), upper, "against new values, with approximate limits"),
        "error": _error(loss, *_noise(own, cells, y), limits, confidence),
        "coverage": (np.nan, np.nan, np.nan, "this fit gives no intervals"),
    }
    if {"lower", "upper"} <= found.keys():
        inside = (found["lower"] <= y) & (y <= found["upper"])
        note = "of the fit's intervals" + ", which whole numbers may overfill" * are_whole(y)
        lines["coverage"] = *share_limits(inside, clusters, confidence), note
    table = pd.DataFrame(list(lines.values()), list(lines), ["estimate", "lower", "upper", "note"])
    table.insert(3, "claimed", found.get("claimed", np.nan))
    counts = [f"{n:,} in {kind}" for n, kind in zip(np.bincount(kinds), KINDS, strict=False) if n]
    unknown = "" if own or train is not None else " (as assumed without train=)"
    return Certificate(table, confidence, ", ".join(counts) + unknown)


def _for_a_rival(
    held_out: Table, train: Data | None, features: tuple[Any, Any]
) -> tuple[Cells, pd.DataFrame]:
    """Give the held-out cells, and their table without the values."""
    view = Columns(held_out.to_frame() if isinstance(held_out, Data) else held_out, "held_out")
    table = pd.DataFrame({name: view[name].array for name in view.names})
    known = held_out if train is None else train
    if train is None and not isinstance(held_out, Data):
        names = view.names if len(view.names) == 3 else _USUAL
        names = _USUAL if set(names) == set(_USUAL) else names
        if not set(names) <= set(view.names):
            raise ValueError("Say which columns hold ids and values: give train=, or a Data.")
        known = Data(table, row=names[0], col=names[1], value=names[2], real=True)
    records = records_of(known)
    source = held_out if isinstance(held_out, Data) else table
    cells = read_held_out(records, source, features, "certify", are_fitted=train is not None)
    value = records_of(source).value_name if isinstance(source, Data) else records.value_name
    return cells, table.loc[cells.frame.index].drop(columns=view.require(value, "the values"))


def _clusters(cells: Cells, kinds: Array) -> list[Array]:
    """Label the lines that depend on each other: by a new row, by a new column, or by the cell."""
    same = cells.at.numbers(len(cells.cols.ids))
    new = [(kinds % 2 == 1, cells.rows.index), (kinds >= 2, cells.cols.index)]
    labels = [np.where(cold, -1 - ids, same) for cold, ids in new if cold.any()]
    clusters = [np.unique(each, return_inverse=True)[1] for each in labels or [same]]
    if (units := effective_units(clusters)) < _FEWEST_UNITS:
        raise ValueError(
            f"held_out is worth only {units:.1f} independent units, and confidence limits need "
            f"{_FEWEST_UNITS}. A unit is a warm cell, or a whole new row or column. Hold out more. "
            "For a rival, train= says which ids are not new."
        )
    return clusters


def _predictions(fit: Fit, cells: Cells, prob: float) -> dict[str, Array]:
    """Give the values as the fit spells them, its predictions, and what a posterior claims."""
    predictor, likelihood = fit.predictor(), fit.problem.likelihood
    y = likelihood.decode(prediction.encoded_values(predictor, cells)[0])
    if fit.is_point:
        return {"y": y, "mean": prediction.point_values(predictor, cells)["mean"].to_numpy()}
    table = prediction.summarise(predictor, cells, prob)
    spread = prediction.of_means(predictor, cells, np.var)
    claimed = np.array([np.mean(table["sd"] ** 2), spread.mean(), prob])
    found = {name: table[name].to_numpy() for name in ("mean", "lower", "upper")}
    return {"y": y, "claimed": claimed, **found}


def _noise(fit: Fit | None, cells: Cells, y: Array) -> tuple[Array | None, str]:
    """Give an unbiased estimate of each line's Var y, if there is one, and what it rests on."""
    columns = [each for values in cells.columns.values() for each in np.atleast_2d(values.T)]
    repeats = pd.Series(y).groupby([cells.at.numbers(len(cells.cols.ids)), *columns])
    if repeats.size().min() > 1:
        return repeats.transform("var").to_numpy(), "the repeats of a cell are independent"
    if fit is None or fit.problem.outcome.noise:
        return None, "the noise's variance is unknown"
    # If Var y = a + b m + c m^2 at a mean of m, then (a + b y + c y^2) / (1 + c) is unbiased.
    likelihood, (mean, variance) = fit.problem.likelihood, np.empty((2, len(cells), _PROBES.size))
    for index, _, params in fit.predictor().repeated(_PROBES.size).blocks(cells):
        x = np.tile(_PROBES + (likelihood.mean_link.floor or 0), (index.size, 1))
        mean[index], variance[index] = likelihood.mean(x, params), likelihood.variance(x, params)
    if np.isfinite(variance).all():
        powers = mean[..., None] ** np.arange(3)
        terms = np.linalg.solve(powers[:, :3], variance[:, :3, None])
        a, b, c = terms[..., 0].T
        if np.allclose((powers @ terms)[..., 0], variance, 1e-6, 0) and (c > -0.99).all():
            return (a + b * y + c * y**2) / (1 + c), f"the noise has the variance of {likelihood!r}"
    return None, "one such value gives no unbiased estimate of its variance"


def _error(loss: Array, noise: Array | None, basis: str, limits: Any, confidence: float) -> Any:
    """Give the line of the error against the true mean."""
    if noise is not None:
        if limits(loss - noise, confidence=_CONTRADICTION)[2] >= 0:
            found, lower, upper = limits(loss - noise, confidence=confidence)
            # An estimate below zero is moved up with its upper limit, which could else be zero.
            lift = max(-found, 0.0)
            return found + lift, max(lower, 0.0), upper + lift, f"identified if {basis}"
        basis = f"these values refute that {basis}"
    note = f"not identified, since {basis}: the upper limit is the risk's"
    return np.nan, 0.0, limits(loss, confidence=confidence)[2], note
