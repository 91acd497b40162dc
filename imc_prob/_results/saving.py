"""Between a `Fit` and a file or a store."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from imc_prob._data import Data
from imc_prob._model.draws import Draws
from imc_prob._results.fit import Fit, QuickUpdate
from imc_prob._results.inference_data import SAMPLE, id_labels
from imc_prob._runs.run import Memory, Plan
from imc_prob._storage import files
from imc_prob._storage.netcdf import FilePath, Labelled
from imc_prob._storage.store import read_store
from imc_prob._support.display import Summarised


class Result(Summarised):
    """What a `Posterior` and a `PointEstimate` have in common."""

    def __init__(self, fit: Fit) -> None:
        self._fit = fit

    @property
    def data(self) -> Data:
        """The data that were fitted."""
        return self._fit.data

    def save(self, path: FilePath) -> None:
        """Write the model, data, result and any sampler state to one netCDF file, for `load`.

        A failed save leaves an existing file as it was.
        """
        fit = self._fit
        if fit.embedding is not None:
            raise ValueError(
                "This posterior is only part of your PyMC model, so it has no file of its own. "
                "Save pm.sample's result with .to_netcdf(path), and call from_pymc on it again."
            )
        arrays = ((name, fit.draws.by_chain(name)) for name in fit.draws)  # read only if needed
        if run := fit.run:
            if fit.draws.shape == (len(run.chains), run.taken.max()):  # chains of equal length
                # The fit's own draws may have outlived their store.
                run = replace(run, sink=Memory({**dict(arrays), **fit.sample_stats}))
            files.write_run(path, run, arviz_groups(fit))
        elif fit.is_point:
            report = {"kind": "point_estimate", "report": fit.report}
            files.write(path, fit.problem, report, {"draws": dict(arrays)}, {})
        else:
            details: dict[str, Any] = {"kind": "draws", "source": fit.source, "seed": fit.seed}
            details["must_converge"] = fit.must_converge
            if quick := fit.quick_update:
                details["quick_update"] = quick._asdict() | {"plan": asdict(quick.plan)}
            groups = {"draws": dict(arrays), "sample_stats": dict(fit.sample_stats)}
            files.write(path, fit.problem, details, groups, arviz_groups(fit))


def arviz_groups(fit: Fit) -> Labelled:
    groups: Labelled = {
        "posterior": {name: (SAMPLE + dims, a) for name, (dims, a) in fit.identified.items()},
        "constant_data": {name: ((dim,), a) for name, (dim, a) in id_labels(fit.watched).items()},
        "sample_stats": {name: (SAMPLE, a) for name, a in fit.sample_stats.items()},
    }
    return {name: variables for name, variables in groups.items() if variables}


def load_fit(path: FilePath) -> Fit:
    with files.interpreting(path):
        if (folder := Path(path).expanduser()).is_dir():
            run, kind = read_store(folder.resolve()), "store"
        elif (saved := files.read(path)).metadata["kind"] == "run":
            run, kind = saved.run(), "checkpoint"
        else:
            return _finished(saved)
    if not run.taken.any():
        raise ValueError(f"The {kind} {str(path)!r} has no draws yet: go on with fit({kind}=...).")
    return Fit.of_run(run)


def _finished(saved: files.SavedFile) -> Fit:
    problem, details, groups = saved
    draws = Draws.of_chains({each.key: groups["draws"][each.key] for each in problem.parameters})
    if details["kind"] == "point_estimate":
        return Fit(problem, draws, "map", seed=0, report=details["report"])
    if quick := details.get("quick_update"):
        quick = QuickUpdate(**quick | {"plan": Plan(**quick["plan"])})
    fit = Fit(problem, draws, details["source"], details["seed"], groups["sample_stats"])
    return replace(fit, quick_update=quick, must_converge=details.get("must_converge", False))
