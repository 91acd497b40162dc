"""Simulation studies: settings x replicates x methods, in parallel and resumable."""

import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, nullcontext
from dataclasses import asdict, dataclass, is_dataclass
from functools import partial
from numbers import Real
from typing import Any

import pandas as pd

from imc_prob._results.check.diagnostics import ConvergenceWarning
from imc_prob._studies import study_runs, study_tables
from imc_prob._studies.identity import as_plain, code_of, digest
from imc_prob._studies.methods import Method, Rival, read_methods
from imc_prob._studies.study_folder import StudyFolder, open_folder
from imc_prob._studies.study_plan import read_settings
from imc_prob._studies.study_runs import BadSimulationError, StudyTask
from imc_prob._studies.tasks import check_executor, describe_failure, run_tasks
from imc_prob._support.checks import check_choice, check_count
from imc_prob._support.display import html_summary, text_summary
from imc_prob._support.seeds import as_entropy
from imc_prob._support.types import Seed
from imc_prob._support.warnings import warn
from imc_prob._theory.simulation import simulate
from imc_prob.likelihoods._base import Likelihood

_FIGURES = ["nonzeros", *study_tables.MEANS, *study_tables.SHARES, "seconds"]
_PRINTED = ["n_runs", "error", "error_se", "floor", "sharp_bound", "bound"]
_PRINTED += ["divergence", "divergence_bound"]


@dataclass(frozen=True, repr=False, eq=False)
class Study:
    """What `run_study` returns.

    Attributes
    ----------
    table : DataFrame
        One line for each setting and method. It has the settings that were given, ``method``,
        ``noise`` (the noise scale, if any), ``nonzeros`` (in the true P and Q together),
        ``n_failed`` and ``n_runs`` (the rest). Then come the means of `compare_to_bound`'s
        ``error``, ``own_error``, ``draw_error``, ``coverage``, ``floor``, ``bound``,
        ``direct_bound``, ``zero_error``, ``divergence``, ``divergence_bound``,
        ``zero_divergence``, ``kappa`` and ``sharp_bound``, each with its standard error
        (``error_se`` and so on). So have:

        - ``value_error``: the mean squared error of the predicted mean, at 2,000 random cells;
        - ``concordance``: the share of pairs of those cells that are put in the true order;
        - ``error_diff``, ``divergence_diff``, ``value_error_diff``, ``concordance_diff``: the
          figure less the first method's, on the same data sets.

        Last are the shares of runs that were ``vacuous``, ``covered``, ``divergence_covered``
        and ``converged``. A figure that a method cannot give is NaN.
    runs : DataFrame
        One line for each run, with those figures, its ``replicate``, the ``seed`` that
        the simulator was given (the fit's is one more), the fit's ``seconds`` and any ``failure``.
    """

    table: pd.DataFrame
    runs: pd.DataFrame

    def slopes(
        self, x: str = "n_observed", *, y: str = "error", last: int | None = None
    ) -> pd.DataFrame:
        """Fit the slope of ln y on ln x, for each method and each value of the other settings.

        Parameters
        ----------
        x, y : str
            Columns of `table`. x may be a setting, ``"nonzeros"`` or ``"noise"``.
        last : int, optional
            Use only this many of the largest x.

        Returns
        -------
        DataFrame
            With ``slope`` and ``slope_se``, its Monte Carlo standard error.
        """
        lines = []
        for keys, points in study_tables.required_curves(self.table, x, y):
            slope, slope_se = study_tables.fit_slope(points, x, y, last)
            lines.append(keys | {"slope": slope, "slope_se": slope_se})
        return pd.DataFrame(lines)

    def _shown(self) -> tuple[str, pd.DataFrame]:
        settings = self.table.loc[:, :"method"].iloc[:, :-1]
        varied = [name for name in settings if settings[name].nunique(dropna=False) > 1]
        title = f"Study: {len(self.runs):,} runs, {self.table['n_failed'].sum():,} failed"
        return title, self.table[[*varied, "method", *_PRINTED]].dropna(axis=1, how="all")

    def __repr__(self) -> str:
        title, shown = self._shown()
        lines = shown.to_string(index=False, float_format="{:.3g}".format, na_rep="-")
        return text_summary(title, {}, lines.splitlines())

    def _repr_html_(self) -> str:
        title, shown = self._shown()
        classes = ["tex2jax_ignore", "mathjax_ignore"]
        table = shown.to_html(
            index=False, float_format="{:.3g}".format, na_rep="-", classes=classes
        )
        return html_summary(title, {}) + table


def run_study(
    models: Any,
    settings: Mapping[str, Any] | Sequence[Mapping[str, Any]],
    *,
    simulator: Callable[..., Any] | None = None,
    replicates: int = 20,
    match: str | Sequence[str] = (),
    executor: Any = None,
    path: str | os.PathLike[str] | None = None,
    random_seed: Seed = 0,
    progressbar: bool = True,
    compute_convergence_checks: bool = True,
) -> Study:
    """Simulate each setting many times, fit every method, and compare the fits to the bounds.

    Parameters
    ----------
    models : dict of methods by name, or one method
        A method is an `IMC` (for its posterior), its bound ``fit`` or ``fit_map``, or a
        `functools.partial` of either with options. With ``penalty="paper"`` or ``"direct"``,
        ``x_max`` and ``q_max`` default to each truth's. Any other ``f(data)`` is a rival: its
        result's ``predict(cells)`` gives an array of means, or a table with ``"mean"``.
    settings : dict, or list of dicts
        Arguments of `simulate`. A list, range or array is an axis of the grid; anything else,
        a tuple included, is one value. Several dicts give the union of their grids.
    simulator : function, optional
        In place of `simulate`: ``simulator(random_seed=, **setting)`` gives an object with
        ``.data``, whose ids are positions, and ``.truth``, a `Truth`.
    replicates : int
        The number of data sets for each setting. All methods fit the same ones.
    match : {"likelihood", "rank"} or both, optional
        Give every model each truth's value of these.
    executor : concurrent.futures.Executor or distributed.Client, optional
        Where the runs go; each then uses one core. By default they run here, in turn.
    path : str or Path, optional
        A folder that receives each run as it ends. Calling again resumes from it, and retries
        the runs that failed. Only ``replicates`` may differ. A folder in use is refused.
        Runs are also repeated if their rival's or simulator's own code has changed.
    random_seed : int or Generator, optional
        A run's seed depends on this, its setting and its replicate, and on nothing else.
    progressbar : bool
    compute_convergence_checks : bool
        Diagnose each posterior, which can cost more than a small fit. If not, its ``converged``
        is NaN.

    Returns
    -------
    Study
        With means and standard errors in ``.table``, and every run in ``.runs``. A run that
        raises an error or does not converge is recorded there, with one warning for all.

    See Also
    --------
    simulate, compare_to_bound, plots.error_scaling
    """
    methods, (given, grid) = read_methods(models), read_settings(settings, simulator)
    check_count("replicates", replicates)
    check_executor(executor)
    matched = sorted({match} if isinstance(match, str) else set(match))
    for name in matched:
        check_choice("match", name, ["likelihood", "rank"])
    entropy = str(as_entropy(random_seed))
    # 52 bits survive as a float. Other libraries' generators take only 32.
    seeds = 2**52 if simulator is None else 2**31
    runs = [
        StudyTask(
            name, method, simulator or simulate, each, matched, k, _seed(entropy, each, k) % seeds
        )
        for each in grid
        for name, method in methods.items()
        for k in range(replicates)
    ]
    identity = {"models": methods, "settings": sorted(grid, key=digest), "match": matched}
    identity = as_plain(identity | {"simulator": simulator}) | {"random_seed": entropy}
    codes = {name: _code(method, simulator) for name, method in methods.items()}
    measure = partial(
        study_runs.measure, shares_cores=executor is not None, checks=compute_convergence_checks
    )
    with nullcontext() if path is None else open_folder(path, identity) as folder:
        records = _complete(runs, measure, codes, folder, executor, progressbar)

    labels = pd.DataFrame([_labels(run, given) for run in runs])
    results = pd.DataFrame(records).reindex(columns=[*_FIGURES, "failure"])
    results = results.astype(dict.fromkeys(_FIGURES, float) | {"failure": object})
    frame = labels.join(results.drop(columns=[name for name in given if name in results]))
    _warn_of_trouble(frame)
    names = list(dict.fromkeys([*given, "method", "noise"]))
    return Study(study_tables.summarise(frame, names, replicates), frame)


def _warn_of_trouble(runs: pd.DataFrame) -> None:
    if len(failures := runs["failure"].dropna()):
        warn(
            f"{len(failures)} of {len(runs)} runs failed, and are left out of the means; see "
            f'.runs["failure"]. The first: {failures.iloc[0]}'
        )
    if count := (runs["converged"] == 0).sum():
        message = f"{count} of {len(runs)} runs did not converge, and are in the means"
        warn(f'{message}; see .table["converged"].', ConvergenceWarning)


def _seed(entropy: str, setting: dict[str, Any], replicate: int) -> int:
    return int(digest(entropy, setting, replicate)[:13], 16)


def _code(method: Method | Rival, simulator: Any) -> str | None:
    """Hash the user's own code that a method's runs rest on, if there is any."""
    own = [simulator, method.function if isinstance(method, Rival) else None]
    return digest([each and code_of(each) for each in own]) if any(own) else None


def _complete(
    runs: list[StudyTask],
    measure: Callable[[StudyTask], dict[str, float]],
    codes: dict[str, str | None],
    folder: StudyFolder | None,
    executor: Any,
    progressbar: bool,
) -> list[dict[str, Any]]:
    """Give each run's record, from the folder or by running it."""
    records = [(folder.read(run.key) if folder else None) or {} for run in runs]
    todo = [index for index, record in enumerate(records) if "error" not in record]
    if stale := [
        index
        for index, record in enumerate(records)
        if "error" in record and record.get("code") != codes[runs[index].name]
    ]:
        warn(f"The code of a rival or the simulator has changed, so {len(stale)} runs are redone.")
    # Whole replicates first, so that an interrupted study has some of every setting.
    todo = sorted(todo + stale, key=lambda index: runs[index].replicate)
    tasks = [partial(measure, runs[index]) for index in todo]
    outcomes = run_tasks(tasks, executor=executor, progressbar=progressbar, description="Study")
    # Runs in threads restore the warning filters out of order, so they are restored here again.
    with closing(outcomes), warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        for position, value, error in outcomes:
            if isinstance(error, BadSimulationError):
                raise error
            index = todo[position]
            failure = None if error is None else describe_failure(error)
            records[index] = (value or {}) | {"failure": failure, "code": codes[runs[index].name]}
            if folder:
                folder.keep(runs[index].key, records[index])
    return records


def _labels(run: StudyTask, given: list[str]) -> dict[str, Any]:
    likelihood = run.setting.get("likelihood")
    noise = float(getattr(likelihood, getattr(likelihood, "scale_name", ""), None) or "nan")
    shown = {name: _label(run.setting.get(name)) for name in given}
    own = {"method": run.name, "noise": noise, "replicate": run.replicate, "seed": run.seed}
    return shown | {name: value for name, value in own.items() if name not in shown}


def _label(value: Any) -> Any:
    """Give a setting's value as something short, by which a table can be grouped."""
    if isinstance(value, Likelihood) and is_dataclass(value):
        fields = [f"{name}={each!r}" for name, each in asdict(value).items() if each]
        return f"{type(value).__name__}({', '.join(fields)})"
    if isinstance(value, tuple):
        return tuple(map(_label, value))
    if isinstance(value, Real | str | None):
        return value
    return f"{getattr(value, '__name__', type(value).__name__)} {digest(value)[:6]}"
