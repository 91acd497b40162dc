"""K-fold cross-validation by cell, row, column or both."""

import warnings
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from imc_prob._data import Data, as_data, records_of, splits
from imc_prob._imc import spec_of
from imc_prob._model.problem import Problem
from imc_prob._results.check.diagnostics import ConvergenceWarning, NotConvergedError
from imc_prob._results.choice import with_likelihood
from imc_prob._results.fit import fit_of
from imc_prob._results.point_estimate import PointEstimate
from imc_prob._results.posterior import Posterior
from imc_prob._results.predict.prediction import count_masses, distribution_scores, randomised_pit
from imc_prob._studies.methods import Method, Rival, fit_method, predicted_columns, read_methods
from imc_prob._studies.scores import Estimate, censored, estimates, tabulate
from imc_prob._studies.tasks import Task, check_executor, run_tasks
from imc_prob._support.checks import check_probability
from imc_prob._support.seeds import as_entropy
from imc_prob._support.threads import single_threaded_blas
from imc_prob._support.types import Array, Seed
from imc_prob._support.warnings import warn
from imc_prob.likelihoods import Bernoulli
from imc_prob.likelihoods._base import Support

Split = tuple[Array, Array]
_ADDED = "model fold mean median lower upper log_predictive crps pit cold_row cold_col".split()  # noqa: SIM905


class FoldScores(NamedTuple):
    """A method's predictions of held-out lines, in one fold or in all."""

    lines: pd.DataFrame  # NaN where the method does not say
    converged: float = np.nan
    masses: int | None = None  # how many values have a mass; None without a distribution
    plug_in: bool = False
    failure: str | None = None


def cross_validate(
    models: Any,
    data: Data,
    *,
    by: str = "cell",
    folds: int = 5,
    prob: float = 0.9,
    executor: Any = None,
    return_predictions: bool = False,
    random_seed: Seed = 0,
    progressbar: bool = True,
) -> Any:
    """Refit every method without each fold of the data, and score its predictions of that fold.

    Parameters
    ----------
    models : dict of methods by name, or one method
        A method is an `IMC` (for its posterior), its bound ``fit`` or ``fit_map``, or a
        `functools.partial` of either with options. Any other ``f(data)`` is a rival: its
        result's ``predict(cells)`` gives an array of means, or a table with ``"mean"``. All get
        the same folds.
    data : Data
    by : {"cell", "row", "col", "both"}
        What is held out, as in `train_test_split`. The last three measure cold start. With
        ``"both"`` only about one observation in ``folds`` is ever scored.
    folds : int
    prob : float
        The probability of the central intervals.
    executor : concurrent.futures.Executor or distributed.Client, optional
        Where the fits go; each then uses one core. It does not change the result.
    return_predictions : bool
        Also return every held-out prediction, as for `plots.calibration`.
    random_seed : int, numpy.random.Generator or None
    progressbar : bool

    Returns
    -------
    table : pandas.DataFrame
        Indexed by name, best first. Each score has its standard error (``rmse_se`` and so on):

        - ``log_predictive``: the mean log predictive density;
        - ``rmse`` of the predictive mean, ``mae`` of the predictive median, and ``crps``;
        - ``coverage`` and mean ``width`` of the interval for a new observation;
        - ``pit_coverage``: coverage by the randomised PIT, which unlike ``coverage`` should equal
          ``prob`` for discrete values too;
        - ``log_loss`` and ``auc``, for one-bit data;
        - ``concordance``: the share of pairs of unequal values that the means put in order;
        - ``log_predictive_diff``, ``rmse_diff``, ``crps_diff``, ``concordance_diff``: the score
          less that of the first line that has it.

        Then ``n_scored``, the share of fits that ``converged``, and ``plug_in``, which marks a
        point estimate: its predictive distribution is the noise alone, an approximation.

        A rival's means give ``rmse``, ``mae``, ``concordance`` and the one-bit scores; the rest
        are NaN. So is the ``log_predictive`` of a density beside a mass function. The table is
        ranked by the first of ``log_predictive``, ``crps``, ``rmse`` and ``concordance`` that
        all methods have. A rival that raises an error in any fold has it in ``failure``, and no
        scores. So has a fit without ``draws`` that does not converge.

        With censored values, the scores that need the true ones are NaN: ``rmse``, ``mae``,
        ``crps``, ``coverage``, and ``concordance`` unless the limits are the extreme values.
    predictions : pandas.DataFrame
        Only with ``return_predictions``. For each ``model`` and held-out observation: its
        ``fold``, ids and value; ``mean``, ``median``, ``lower``, ``upper``, ``log_predictive``,
        ``crps`` and ``pit``; and the cold marks. Its index is the line in ``data.to_frame()``.
    """
    methods = read_methods(models)
    check_probability("prob", prob)
    check_executor(executor)
    entropy = as_entropy(random_seed)
    parts = list(splits.folds(data, by, folds, entropy))
    clash = set(records_of(data).frame(slice(0)).columns) & set(_ADDED)
    if return_predictions and clash:
        raise ValueError(f"The column {min(clash)!r} has the name of a result: rename it.")
    data = _one_coding(data, methods)
    for name, each in methods.items():
        if isinstance(each, Method):
            _check_before_fits(name, each, data, parts)

    seeds = np.random.default_rng([1, entropy]).integers(2**62, size=folds).tolist()
    tasks = {
        (name, k): partial(_score, method, data, parts[k], seeds[k], prob, executor is not None)
        for k in range(folds)
        for name, method in methods.items()
    }
    ended: dict[tuple[str, int], FoldScores] = {}

    def receive(key: tuple[str, int], result: Task) -> None:
        name, fold = key
        try:
            ended[key] = result()
        except Exception as error:
            if isinstance(methods[name], Method) and not isinstance(error, NotConvergedError):
                error.add_note(f"This happened in fold {fold} of {name!r}.")
                raise
            failure = f"{type(error).__name__}: {error} (fold {fold})"
            ended[key] = FoldScores(pd.DataFrame(index=parts[fold][1]), failure=failure)

    run_tasks(tasks, receive, executor, "Folds" if progressbar else None)
    found = {name: _joined([ended[name, k] for k in range(folds)]) for name in methods}
    tested = np.sort(np.concatenate([test for _, test in parts]))
    table = _tabulate(found, data, tested, by, prob)
    if failed := table["failure"].dropna().to_dict():
        warn("\n".join(f"{name!r} failed, and has no scores: {failed[name]}" for name in failed))
    if names := [repr(name) for name, share in table["converged"].items() if share < 1]:
        message = f"Some fits of {', '.join(names)} did not converge, and are scored as they are"
        advice = "Ask for more draws with functools.partial(model.fit, draws=...)."
        warn(f'{message}; see the column "converged". {advice}', ConvergenceWarning)
    if not return_predictions:
        return table
    observed = records_of(data).frame(tested).set_axis(tested)
    joined = pd.concat(observed.join(found[name].lines).assign(model=name) for name in table.index)
    return table, joined[[*_ADDED[:2], *observed.columns, *_ADDED[2:]]]


def _tabulate(
    found: dict[str, FoldScores], data: Data, tested: Array, by: str, prob: float
) -> pd.DataFrame:
    records = records_of(data)
    values, columns, at = records.values, records.at.columns, records.at.take(tested)
    y, one_bit = values[tested], set(np.unique(values)) in ({0, 1}, {-1, 1})
    sides = columns.get("censored", np.zeros(len(values)))[tested]
    one_bit &= not sides.any() and bool(np.all(columns.get("trials", 1) == 1))
    scores = {
        name: estimates(each.lines, y, prob, masses=each.masses, one_bit=one_bit)
        for name, each in found.items()
    }
    if sides.any():
        scores = {name: censored(each, y, sides) for name, each in scores.items()}
    masses = {name: each.masses for name, each in found.items() if each.masses is not None}
    for name in (name for name in masses if masses[name] < max(masses.values())):
        scores[name]["log_predictive"] = np.nan, y * np.nan  # a density is no probability
    rank_by = _common_score({name: scores[name] for name in found if not found[name].failure})
    cells = np.unique(at.numbers(len(records.cols.ids)), return_inverse=True)[1]
    clusters = {"cell": [cells], "row": [at.rows], "col": [at.cols], "both": [at.rows, at.cols]}
    table = tabulate(scores, clusters[by], rank_by=rank_by)
    ranked = [found[name] for name in table.index]
    return table.assign(
        n_scored=[0 if each.failure else tested.size for each in ranked],
        converged=[each.converged for each in ranked],
        plug_in=[each.plug_in for each in ranked],
        failure=pd.Series([each.failure for each in ranked], table.index, dtype=object),
    )


def _common_score(scores: dict[str, dict[str, Estimate]]) -> str:
    for score in ("log_predictive", "crps", "rmse", "concordance"):
        if not any(np.isnan(each[score][0]) for each in scores.values()):
            return score
    lacking = next(name for name, each in scores.items() if np.isnan(each["log_predictive"][0]))
    raise ValueError(
        f"These methods cannot be ranked: censored values leave only the log score, and {lacking!r}"
        " has none, since it gives means alone, or a density beside a mass function. Leave it out."
    )


def _one_coding(data: Data, methods: dict[str, Method | Rival]) -> Data:
    """Put one-bit values on the 0/1 scale of a Bernoulli model, so that all errors are alike."""
    models = [each.model for each in methods.values() if isinstance(each, Method)]
    records = records_of(data)
    likelihoods = (spec_of(model).likelihood.chosen(records, None) for model in models)
    if not any(each.support is Support.BITS for each in likelihoods):
        return data
    return as_data(replace(records, values=Bernoulli().encode(records.values, records.describe)))


def _check_before_fits(name: str, method: Method, data: Data, parts: list[Split]) -> None:
    if method.options.get("checkpoint") is not None:
        raise ValueError(f"{name!r} sets checkpoint, but its folds cannot share one file.")
    problem = Problem.build(spec_of(method.model), data)
    describe, at = problem.records.describe, problem.records.at
    for side, index in zip(problem.sides, (at.rows, at.cols), strict=True):
        for train, test in parts if side.features.is_identity else []:
            if (cold := test[~np.isin(index[test], index[train])]).size:
                raise ValueError(
                    f"{name!r} cannot predict the held-out cell {describe(cold[0])}: "
                    f"its {side.name} is left without observations, and the model has "
                    f'effects="none" and no {side.name}_features. Use features, or effects="full".'
                )


def _settled(method: Method, train: Data, data: Data) -> Method:
    """Read the likelihood off the training cells, or off all if that rules out a held-out value."""
    spec = spec_of(method.model)
    with warnings.catch_warnings(action="ignore"):  # the first checks have made the remarks
        try:
            own = Problem.build(with_likelihood(spec, train), train).likelihood
            own.resolve(records_of(data), spec.effects != "none")
        except ValueError:
            own = Problem.build(with_likelihood(spec, data), data).likelihood
    return replace(method, model=replace(method.model, likelihood=own))


def _joined(folds: list[FoldScores]) -> FoldScores:
    """Give a method's held-out lines in the data's order."""
    failure = next((each.failure for each in folds if each.failure), None)
    lines = pd.concat([each.lines.assign(fold=k) for k, each in enumerate(folds)]).sort_index()
    if failure:  # scores of the other folds alone would not be comparable
        return FoldScores(lines[["fold"]].reindex(columns=_ADDED[1:]), failure=failure)
    converged = float(np.mean([each.converged for each in folds]))
    masses = None if folds[0].masses is None else sum(each.masses or 0 for each in folds)
    return FoldScores(lines.reindex(columns=_ADDED[1:]), converged, masses, folds[0].plug_in)


def _score(
    method: Method | Rival, data: Data, split: Split, seed: int, prob: float, shares_cores: bool
) -> FoldScores:
    """Fit one fold, and predict its held-out lines."""
    records = records_of(data)
    with (
        warnings.catch_warnings(action="ignore", category=ConvergenceWarning),
        single_threaded_blas(),
    ):
        train, test = as_data(records.subset(split[0])), records.frame(split[1])
        method = _settled(method, train, data) if isinstance(method, Method) else method
        fit = fit_method(method, train, seed, shares_cores)
        if not isinstance(fit, Posterior | PointEstimate):
            # Which side is censored would give the value away.
            hidden = [name for role, name in records.column_names.items() if role == "censored"]
            cells = test.drop(columns=[records.value_name, *hidden])
            sides = {"cold_row": records.at.rows, "cold_col": records.at.cols}
            cold = {name: ~np.isin(at[split[1]], at[split[0]]) for name, at in sides.items()}
            mean = predicted_columns(fit, cells)["mean"]
            return FoldScores(pd.DataFrame({"mean": mean, **cold}, split[1]))
        for role in ("censored", "trials"):
            if (role in records.column_names) != (role in fit_of(fit).records.column_names):
                raise ValueError(
                    f"Its fit and the data differ in {role}=, so their log scores cannot be "
                    "compared. Return an object whose predict gives the means alone."
                )
        sampled = isinstance(fit, Posterior)
        means = fit.predict(test, prob=None) if isinstance(fit, Posterior) else fit.predict(test)
        lines = means[["mean", "cold_row", "cold_col"]].set_axis(split[1])
        predictor = fit_of(fit).predictor()
        found = fit_of(fit).records.cells(test, with_values=True)
        scores = distribution_scores(predictor, found, prob, cold_noise=sampled)
        pit = randomised_pit(predictor, found, np.random.default_rng([2, seed]), cold_noise=sampled)
        ok = fit.diagnose().ok if isinstance(fit, Posterior) else fit.converged
        masses = count_masses(predictor, found)
        return FoldScores(lines.assign(**scores, pit=pit), float(ok), masses, plug_in=not sampled)
