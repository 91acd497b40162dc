"""Simulation studies: settings x replicates x methods, in parallel and resumable."""

import itertools
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, is_dataclass
from functools import partial
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from imc_prob import likelihoods
from imc_prob._imc import IMC, spec_of
from imc_prob._results.check.diagnostics import ConvergenceWarning
from imc_prob._studies import study_runs
from imc_prob._studies.identity import as_plain, code_of, digest, reach_of
from imc_prob._studies.methods import Method, Rival, check_call, read_methods
from imc_prob._studies.study_folder import open_folder, read_record, write_record
from imc_prob._studies.study_runs import BadSimulationError, StudyTask
from imc_prob._studies.study_tables import MEANS, RESULTS, SHARES, TEXTS, Study, summarise
from imc_prob._studies.tasks import Task, check_executor, run_tasks
from imc_prob._support.checks import check_choice, check_count
from imc_prob._support.seeds import as_entropy
from imc_prob._support.types import Seed
from imc_prob._support.warnings import warn
from imc_prob._theory.simulation import complete_setting, simulate
from imc_prob.likelihoods._base import Likelihood

_FIGURES = ["nonzeros", *MEANS, *SHARES, "seconds"]
Stamp = dict[str, str]
_PRIORS: Stamp = {"priors": "pooled"}
_PAIRS = ("shape", "n_features", "coefficient_range")
_NOISES = [likelihoods.Gaussian(0.5), likelihoods.Laplace(0.5), likelihoods.Poisson()]
_PAPER = {"shape": (200, 200), "n_features": (12, 12), "rank": 2, "density": 0.25}
_PAPER |= {"likelihood": [*_NOISES, likelihoods.Bernoulli()], "n_observed": [1000, 4000, 16_000]}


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
        As for `cross_validate`. With ``penalty="paper"`` or ``"direct"``, ``x_max`` and ``q_max``
        default to each truth's.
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
        Runs are also repeated if their rival or simulator has changed, or anything that it names.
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
        raises an error or does not converge is recorded there, with one warning for all. A
        method has no means at a setting where one of its runs failed. See `plots.error_scaling`.
    """
    methods, (given, grid) = read_methods(models), _read_settings(settings, simulator)
    check_count("replicates", replicates)
    check_executor(executor)
    matched = sorted({match} if isinstance(match, str) else set(match))
    for name in matched:
        check_choice("match", name, ["likelihood", "rank"])
    entropy = str(as_entropy(random_seed))
    # 52 bits survive as a float. Other libraries' generators take only 32.
    seeds = 2**52 if simulator is None else 2**31
    source = simulator or simulate
    runs = [
        StudyTask(name, method, source, each, matched, k, _seed(entropy, each, k) % seeds)
        for each in grid
        for name, method in methods.items()
        for k in range(replicates)
    ]
    identity = {"models": methods, "settings": sorted(grid, key=digest), "match": matched}
    identity = as_plain(identity | {"simulator": simulator}) | {"random_seed": entropy}
    own = {name: each.model for name, each in methods.items() if isinstance(each, Method)}
    identity["chosen ranks"] = sorted(name for name, model in own.items() if model.rank is None)
    identity["chosen likelihoods"] = sorted(name for name in own if spec_of(own[name]).chooses)
    called = sorted((f for setting in grid for f in setting.values() if callable(f)), key=digest)
    theirs = {
        name: [simulator, each.function if isinstance(each, Rival) else None, *called]
        for name, each in methods.items()
    }
    checks = compute_convergence_checks
    measure = partial(study_runs.measure, shares_cores=executor is not None, checks=checks)
    with ExitStack() as stack:
        folder = None if path is None else stack.enter_context(open_folder(path, identity))
        stamps = stack.enter_context(_stamps(theirs, folder)) if folder else {}
        records = _complete(runs, measure, stamps, folder, executor, progressbar)

    labels = pd.DataFrame([_labels(run, given) for run in runs])
    results = pd.DataFrame(records).reindex(columns=[*_FIGURES, *TEXTS])
    results = results.astype(dict.fromkeys(_FIGURES, float) | dict.fromkeys(TEXTS, object))
    frame = labels.join(results.drop(columns=[name for name in given if name in results]))
    if len(failures := frame["failure"].dropna()):
        warn(
            f"{len(failures)} of {len(runs)} runs failed, so their methods have no means at those "
            f'settings; see .runs["failure"]. The first: {failures.iloc[0]}'
        )
    if count := (frame["converged"] == 0).sum():
        message = f"{count} of {len(runs)} runs did not converge, and are scored as they are"
        warn(f'{message}; see .table["converged"].', ConvergenceWarning)
    names = list(dict.fromkeys([*given, "method", "noise"]))
    return Study(summarise(frame, names, replicates), frame)


def paper_study(settings: dict[str, Any] | None = None, **options: Any) -> Study:
    """Study both sparse priors under the paper's four likelihoods, against the number of cells.

    Each prior gives a posterior (2 chains of 500 draws) and a point estimate: estimator (4), on the
    grid and at the penalty that its bound needs, and its l1 relaxation. All have
    ``effects="none"``, and know the rank and the noise. The figure is
    ``plots.error_scaling(study, y=["divergence", "error"])``.

    Parameters
    ----------
    settings : dict, optional
        Changes to the settings, which are a 200 x 200 matrix of rank 2, with 12 features a side,
        a density of 0.25, and 1,000, 4,000 and 16,000 cells.
    **options
        For `run_study`, such as ``replicates``, ``executor`` and ``path``.
    """
    sparse, laplace = (IMC(prior=each, effects="none") for each in ("spike_slab", "laplace"))
    sampling: dict[str, Any] = {"draws": 500, "tune": 200, "chains": 2}
    methods = {
        "spike-and-slab posterior": partial(sparse.fit, **sampling),
        "Laplace posterior": partial(laplace.fit, **sampling),
        "estimator (4)": partial(sparse.fit_map, penalty="direct", grid_bits=8),
        "l1 estimate": laplace.fit_map,
    }
    return run_study(methods, _PAPER | (settings or {}), match=["likelihood", "rank"], **options)


def _read_settings(settings: Any, simulator: Any) -> tuple[list[str], list[dict[str, Any]]]:
    """Give the names that the user set, and every distinct setting of the grids in full."""
    if simulator is not None and not callable(simulator):
        raise TypeError(f"simulator must be a function or None, not {type(simulator).__name__}.")
    pairs = _PAIRS if simulator is None else ()
    grids = [settings] if isinstance(settings, Mapping) else settings
    if not isinstance(grids, Sequence) or not all(isinstance(grid, Mapping) for grid in grids):
        raise TypeError(
            "settings must be a dict of simulate's arguments, with a list for each that varies, "
            f"or a list of such dicts, not {settings!r}."
        )
    distinct: dict[str, dict[str, Any]] = {}
    for grid in grids:
        for values in itertools.product(*(_axis(name, grid[name], pairs) for name in grid)):
            setting = _checked(dict(zip(grid, values, strict=True)), simulator)
            distinct.setdefault(digest(setting), setting)
    if not distinct:
        raise ValueError("settings is empty.")
    return list(dict.fromkeys(name for grid in grids for name in grid)), list(distinct.values())


def _checked(setting: dict[str, Any], simulator: Any) -> dict[str, Any]:
    if simulator is None:
        return complete_setting(setting)
    if taken := [name for name in setting if name in (*RESULTS, "random_seed")]:
        raise ValueError(f"The study uses the name {taken[0]!r} itself: rename that setting.")
    problem = "The simulator must take random_seed and each setting by name"
    check_call(problem, simulator, random_seed=0, **setting)
    return setting


def _axis(name: str, given: Any, pairs: tuple[str, ...]) -> list[Any]:
    if not isinstance(given, list | range | np.ndarray):
        return [given]
    values = given.tolist() if isinstance(given, np.ndarray) else given
    if len(values) == 0:
        raise ValueError(f"settings[{name!r}] is empty.")
    if name in pairs and all(isinstance(each, Real) for each in values):
        raise TypeError(
            f"settings[{name!r}] is a list, so it is read as an axis of the grid, but each {name} "
            "is a pair. Write one pair as a tuple, and several as a list of tuples."
        )
    return [tuple(each) if isinstance(each, list) else each for each in values]


def _seed(entropy: str, setting: dict[str, Any], replicate: int) -> int:
    return int(digest(entropy, setting, replicate)[:13], 16)


@contextmanager
def _stamps(theirs: dict[str, list[Any]], folder: Path) -> Iterator[dict[str, Stamp]]:
    """Hash the user's functions behind each method: the simulator, the rival and any settings.

    What the runs themselves change, such as a counter or a cache, is not a change of method. So
    the folder notes which reach stands for which earlier one.
    """
    theirs = {name: own for name, own in theirs.items() if any(own)}
    earlier, stamps = read_record(folder, ".reaches"), {}
    for name, own in theirs.items():
        code, reach = digest([each and code_of(each) for each in own[:2]]), reach_of(own)
        stamps[name] = {"code": code, "reach": earlier.get(reach, reach)}
    try:
        yield stamps
    finally:
        if later := {reach_of(own): stamps[name]["reach"] for name, own in theirs.items()}:
            with suppress(OSError):  # at worst, runs are redone
                write_record(folder, ".reaches", earlier | later)


def _complete(
    runs: list[StudyTask],
    measure: Callable[[StudyTask], dict[str, Any]],
    stamps: dict[str, Stamp],
    folder: Path | None,
    executor: Any,
    progressbar: bool,
) -> list[dict[str, Any]]:
    """Give each run's record, from the folder or by running it."""
    records = [read_record(folder, run.key) if folder else {} for run in runs]
    stored = {k for k, record in enumerate(records) if "error" in record}
    own = {k for k, run in enumerate(runs) if isinstance(run.method, Method)}
    now = [stamps.get(run.name, {}) | (_PRIORS if k in own else {}) for k, run in enumerate(runs)]
    # What an older folder does not record cannot differ.
    if stale := {k for k in stored if any(records[k].get(n, v) != v for n, v in now[k].items())}:
        warn(f"A rival or the simulator has changed, so {len(stale)} runs are redone.")
    # Runs under earlier default priors may stand alone, but not share a mean with new ones.
    older = {k for k in own & stored if "priors" not in records[k]}
    if older and (own - older or own & stale):
        warn(f"The default priors have changed, so {len(older)} runs are redone.")
        stale |= older
    # Whole replicates first, so that an interrupted study has some of every setting.
    order = sorted(range(len(runs)), key=lambda k: runs[k].replicate)
    tasks = {k: partial(measure, runs[k]) for k in order if k in stale or k not in stored}
    warned = False

    def receive(k: int, result: Task) -> None:
        nonlocal warned
        try:
            record = result() | {"failure": None}
        except BadSimulationError:
            raise
        except Exception as error:
            record = {"failure": f"{type(error).__name__}: {error}"}
        records[k] = record | now[k] | ({"earlier": records[k]} if k in older else {})
        try:
            if folder:
                write_record(folder, runs[k].key, records[k])
        except OSError as error:
            if not warned:
                warn(
                    f"A run could not be stored in {folder} ({error}). The study goes on, and its "
                    "result is whole, but resuming will repeat the runs that were not stored."
                )
            warned = True

    run_tasks(tasks, receive, executor, "Study" if progressbar else None)
    return records


def _labels(run: StudyTask, given: list[str]) -> dict[str, Any]:
    likelihood = run.setting.get("likelihood")
    noise = float("nan")
    if isinstance(likelihood, Likelihood) and likelihood.scale_name:
        noise = likelihood.fixed_parameters().get(likelihood.scale_name, noise)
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
