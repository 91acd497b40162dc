"""Simulation studies: settings x replicates x methods, in parallel and resumable."""

import os
import time
import warnings
from collections.abc import Mapping, Sequence
from contextlib import closing, nullcontext
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

import pandas as pd

from imc_prob._model.grid import METHODS
from imc_prob._results.diagnostics import ConvergenceWarning
from imc_prob._studies import study_tables
from imc_prob._studies.study_folder import StudyFolder, open_folder
from imc_prob._studies.study_plan import Method, as_plain, digest, read_methods, read_settings
from imc_prob._studies.tasks import check_executor, run_tasks
from imc_prob._support.checks import check_choice, check_count
from imc_prob._support.display import html_summary, text_summary
from imc_prob._support.seeds import as_entropy
from imc_prob._support.types import Seed
from imc_prob._support.warnings import warn
from imc_prob._theory.comparison import compare_to_bound
from imc_prob._theory.simulation import simulate

_COMPARED = [*study_tables.MEANS, "vacuous", "covered"]
_FIGURES = ["nonzeros", *_COMPARED, "converged", "seconds"]
_PRINTED = ["n_runs", "error", "error_se", "floor", "direct_bound", "bound"]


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
        ``direct_bound`` and ``zero_error``, each with its standard error (``error_se`` and so
        on), and the shares of runs that were ``vacuous``, ``covered`` and ``converged``.
    runs : DataFrame
        One line for each run, with those figures, its ``replicate``, the ``seed`` that
        `simulate` was given (the fit's is one more), the fit's ``seconds`` and any ``failure``.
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
        return title, self.table[[*varied, "method", *_PRINTED]]

    def __repr__(self) -> str:
        title, shown = self._shown()
        lines = shown.to_string(index=False, float_format="{:.3g}".format, na_rep="-")
        return text_summary(title, {}, lines.splitlines())

    def _repr_html_(self) -> str:
        title, shown = self._shown()
        classes = ["tex2jax_ignore", "mathjax_ignore"]
        table = shown.to_html(index=False, float_format="{:.3g}".format, classes=classes)
        return html_summary(title, {}) + table


@dataclass(frozen=True)
class _Run:
    name: str
    method: Method
    setting: dict[str, Any]
    replicate: int
    seed: int

    @property
    def key(self) -> str:
        return digest(self.name, self.setting, self.replicate)


def run_study(
    models: Any,
    settings: Mapping[str, Any] | Sequence[Mapping[str, Any]],
    *,
    replicates: int = 20,
    match: str | Sequence[str] = (),
    executor: Any = None,
    path: str | os.PathLike[str] | None = None,
    random_seed: Seed = 0,
    progressbar: bool = True,
) -> Study:
    """Simulate each setting many times, fit every method, and compare the fits to the bounds.

    Parameters
    ----------
    models : dict of methods by name, or one method
        A method is an `IMC` (for its posterior), its bound ``fit`` or ``fit_map``, or a
        `functools.partial` of either with options. With ``penalty="paper"`` or ``"direct"``,
        ``x_max`` and ``q_max`` default to each truth's.
    settings : dict, or list of dicts
        Arguments of `simulate`. A list, range or array is an axis of the grid; anything else,
        a tuple included, is one value. Several dicts give the union of their grids.
    replicates : int
        The number of data sets for each setting. All methods fit the same ones.
    match : {"likelihood", "rank"} or both, optional
        Give every model each setting's value of these.
    executor : concurrent.futures.Executor or distributed.Client, optional
        Where the runs go; each then uses one core. By default they run here, in turn.
    path : str or Path, optional
        A folder that receives each run as it ends. Calling again resumes from it, and retries
        the runs that failed. Only ``replicates`` may differ. A folder in use is refused.
    random_seed : int or Generator, optional
        A run's seed depends on this, its setting and its replicate, and on nothing else.
    progressbar : bool

    Returns
    -------
    Study
        With means and standard errors in ``.table``, and every run in ``.runs``. A run that
        raises an error or does not converge is recorded there, with one warning for all.

    See Also
    --------
    simulate, compare_to_bound, plots.error_scaling
    """
    methods, (given, grid) = read_methods(models), read_settings(settings)
    check_count("replicates", replicates)
    check_executor(executor)
    matched = sorted({match} if isinstance(match, str) else set(match))
    for name in matched:
        check_choice("match", name, ["likelihood", "rank"])
    entropy = str(as_entropy(random_seed))
    runs = [
        _Run(name, method.matched(each, matched), each, replicate, _seed(entropy, each, replicate))
        for each in grid
        for name, method in methods.items()
        for replicate in range(replicates)
    ]
    identity = {"models": methods, "settings": sorted(grid, key=digest), "match": matched}
    identity = as_plain(identity) | {"random_seed": entropy}
    with nullcontext() if path is None else open_folder(path, identity) as folder:
        records = _complete(runs, folder, executor, progressbar)

    labels = pd.DataFrame([_labels(run, given) for run in runs])
    results = pd.DataFrame(records).reindex(columns=[*_FIGURES, "failure"])
    frame = labels.join(results.astype(dict.fromkeys(_FIGURES, float) | {"failure": object}))
    _warn_of_trouble(frame)
    return Study(study_tables.summarise(frame, [*given, "method", "noise"], replicates), frame)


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
    return int(digest(entropy, setting, replicate)[:13], 16)  # 52 bits survive as a float


def _complete(
    runs: list[_Run], folder: StudyFolder | None, executor: Any, progressbar: bool
) -> list[dict[str, Any]]:
    """Give each run's record, from the folder or by running it."""
    records = [(folder.read(run.key) if folder else None) or {} for run in runs]
    # Whole replicates first, so that an interrupted study has some of every setting.
    todo = [index for index, record in enumerate(records) if "error" not in record]
    todo.sort(key=lambda index: runs[index].replicate)
    tasks = [partial(_measure, runs[index], shares_cores=executor is not None) for index in todo]
    outcomes = run_tasks(tasks, executor=executor, progressbar=progressbar, description="Study")
    # Runs in threads restore the warning filters out of order, so they are restored here again.
    with closing(outcomes), warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        for position, value, error in outcomes:
            index = todo[position]
            failure = None if error is None else f"{type(error).__name__}: {error}"
            records[index] = (value or {}) | {"failure": failure}
            if folder:
                folder.keep(runs[index].key, records[index])
    return records


def _measure(run: _Run, *, shares_cores: bool) -> dict[str, float]:
    simulation = simulate(**run.setting, random_seed=run.seed)
    truth, method = simulation.truth, run.method
    options: dict[str, Any] = {"random_seed": run.seed + 1}
    if method.call == "fit":
        options |= {"progressbar": False} | ({"cores": 1} if shares_cores else {})
    elif isinstance(penalty := method.options.get("penalty"), str) and penalty in METHODS:
        options |= {"x_max": truth.x_max, "q_max": truth.q_max}
    start = time.perf_counter()
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        fit = getattr(method.model, method.call)(simulation.data, **options | method.options)
    if getattr(fit, "partial", False):  # the sampler caught a Ctrl-C that was meant for the study
        raise KeyboardInterrupt
    seconds = time.perf_counter() - start
    line = compare_to_bound(fit, truth, random_seed=run.seed + 2).table.iloc[0]
    return {name: float(line[name]) for name in _COMPARED} | {
        "nonzeros": sum(truth.nonzeros),
        "converged": float(fit.diagnose().ok if method.call == "fit" else fit.converged),
        "seconds": seconds,
    }


def _labels(run: _Run, given: list[str]) -> dict[str, Any]:
    likelihood = run.setting["likelihood"]
    fields = [f"{name}={value!r}" for name, value in asdict(likelihood).items() if value]
    shown = run.setting | {"likelihood": f"{type(likelihood).__name__}({', '.join(fields)})"}
    noise = float(getattr(likelihood, getattr(likelihood, "scale_name", ""), "nan"))
    own = {"method": run.name, "noise": noise, "replicate": run.replicate, "seed": run.seed}
    return {name: shown[name] for name in given} | own
