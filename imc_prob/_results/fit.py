"""What a `Posterior` or a `PointEstimate` holds, for the rest of the package to read."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from imc_prob._data import Cells, Data, Records, as_data
from imc_prob._data.data import with_gaps
from imc_prob._data.joining import relearned
from imc_prob._model.draws import Draws
from imc_prob._model.problem import Problem
from imc_prob._results.check import diagnostics, loo
from imc_prob._results.check.diagnostics import ConvergenceWarning, Diagnosis, NotConvergedError
from imc_prob._results.embedding import Embedding
from imc_prob._results.predict import prediction
from imc_prob._results.predict.predictor import Predictor
from imc_prob._results.read import coefficients
from imc_prob._results.read.components import Interaction
from imc_prob._runs.run import LOG_LIKELIHOOD, Plan, Run
from imc_prob._support.seeds import as_entropy, with_mark_of
from imc_prob._support.types import Array, Dims, Seed
from imc_prob._support.warnings import warn

_WATCHED_CELLS = 200


class QuickUpdate(NamedTuple):
    """The fit whose shared parameters a quick update holds, and how to sample it again."""

    n_fitted: int  # it was given this many observations, which are the first
    plan: Plan
    partial: bool = False


@dataclass(frozen=True, eq=False)
class Fit:
    """Draws of a resolved model. A point estimate is a single one."""

    problem: Problem
    draws: Draws
    source: str  # "gibbs", "nuts", "pymc", "prior" or "map"
    seed: int  # the default one of predictions
    sample_stats: Mapping[str, Array] = field(default_factory=dict)
    run: Run | None = None  # what `Posterior.extend` goes on from
    report: Mapping[str, Any] = field(default_factory=dict)  # of a point estimate
    embedding: Embedding | None = None  # if the model was only part of the user's
    cores: int | None = None  # what the fit was limited to, and so is all that reads it
    quick_update: QuickUpdate | None = None  # if that is where these draws come from
    is_allowed: bool = False  # whether the user takes its answers even if it has not converged
    must_converge: bool = False  # whether NUTS was given no number of draws

    @classmethod
    def of_run(cls, run: Run, cores: int | None = None) -> "Fit":
        found = run.draws()
        stats = {name: found.by_chain(name) for name in found if name.startswith("acceptance_")}
        draws = Draws(found.shape, {k: a for k, a in found.arrays.items() if k not in stats})
        return cls(run.problem, draws, "gibbs", run.seed, stats, run, cores=cores)

    @property
    def records(self) -> Records:
        return self.problem.records

    @cached_property
    def data(self) -> Data:
        """The data, encoded as for a new fit. A quick update's problem keeps the old encoding."""
        data = self.problem.data if self.quick_update is None else as_data(relearned(self.records))
        return with_gaps(data, False)

    @property
    def approximation(self) -> str:
        """What keeps these draws from being those of the posterior, if anything does."""
        if "not_mcmc" in self.sample_stats:
            return (
                "Approximate: these draws have no sample_stats, so they count as variational. "
                "R-hat cannot judge those, and their intervals may be far off. Use pm.sample."
            )
        if self.quick_update is None:
            return ""
        added = len(self.records) - self.quick_update.n_fitted
        return (
            f"Approximate: a quick update added {added:,} of the observations, and the shared "
            "parameters have not learned from those."
        )

    @property
    def is_point(self) -> bool:
        return self.source == "map"

    @property
    def has_likelihood(self) -> bool:
        """Whether the law of the observations is known, as it is not after `IMC.latent`."""
        return self.embedding is None or self.embedding.has_likelihood

    @property
    def partial(self) -> bool:
        if self.quick_update is not None:
            return self.quick_update.partial
        return self.run is not None and not self.run.ended

    @property
    def gave_up(self) -> bool:
        """Whether a fit that was given no number of draws has ended without converging."""
        if (run := self.run) is None or run.plan.draws:
            return self.must_converge and not self.diagnosis.ok
        return (run.ended or run.plan.budget > 0) and not self.diagnosis.ok

    def require_converged(self) -> None:
        """Refuse a fit that `gave_up`, unless the user has allowed it."""
        if not self.is_allowed and self.gave_up:
            sweeps = self.run.round.sweeps if self.run else self.draws.shape[1]
            more = "post.extend() samples for up to as long again; " if self.run else ""
            raise NotConvergedError(
                f"This fit did not converge in {sweeps:,} sweeps of each chain, so its answers may "
                f"be wrong. {self.diagnosis.advice} The ways on: {more}post.check() may suggest "
                "another model; post.allow_unconverged() gives the answers as they are."
            )

    def predictor(self, random_seed: Seed = None, offset: Any = None) -> Predictor:
        """Give the draws, ready to be evaluated at any cells; with the user's own offset there."""
        self.require_converged()
        if offset is not None and self.embedding is None:
            raise ValueError(
                "offset= is for the draws of to_pymc(data, offset=...). The data's own offset is a "
                "column of the cells."
            )
        seed = self.seed
        if random_seed is not None:
            seed = with_mark_of(seed, as_entropy(random_seed))
        embedding, shape = self.embedding, self.draws.shape
        added = (lambda cells: embedding.offset(offset, shape, cells)) if embedding else None
        return Predictor(self.problem, self.draws, seed, added, self.cores)

    @cached_property
    def watched(self) -> Cells:
        """Random cells, without columns of their own, and the same for all fits of the data."""
        rows, cols = self.records.sides
        size = len(rows.ids) * len(cols.ids)
        chosen = np.random.default_rng(0).choice(size, min(size, _WATCHED_CELLS), replace=False)
        i, j = np.divmod(chosen, len(cols.ids))
        frame = pd.DataFrame({rows.name: rows.ids[i], cols.name: cols.ids[j]})
        return Cells(rows.lookup(rows.ids[i]), cols.lookup(cols.ids[j]), {}, None, frame)

    @cached_property
    def identified(self) -> dict[str, tuple[Dims, Array]]:
        """The dims and draws of what the data identify, and so all chains should agree on."""
        predictor = Predictor(self.problem, self.draws, self.seed, cores=self.cores)
        found: dict[str, tuple[Dims, Array]] = {
            each.name: ((each.dim,) if each.dim else (), self.draws.by_chain(each.name))
            for each in self.problem.outcome.noise
            if each.dim not in ("row", "col")
        }
        if self.problem.cell_features:
            found["cell_weights"] = ("cell_feature",), self.draws.by_chain("cell_weights")
        if self.embedding is None:  # else it would need the user's part of the model
            if LOG_LIKELIHOOD in self.draws:
                found[LOG_LIKELIHOOD] = (), self.draws.by_chain(LOG_LIKELIHOOD)
            else:
                found[LOG_LIKELIHOOD] = (), prediction.total_log_likelihood(predictor)
        found["x"] = ("cell",), prediction.cell_draws(predictor, self.watched, "latent")
        return found

    @cached_property
    def diagnosis(self) -> Diagnosis:
        found = diagnostics.diagnose(
            {name: values for name, (_, values) in self.identified.items()},
            can_extend=self.run is not None,
            divergences=int(np.sum(self.sample_stats.get("diverging", 0))),
            hint=self.problem.likelihood.advice("modes"),
            scale=(self.problem.likelihood.scale_name or "", self.problem.outcome.spread),
        )
        if "not_mcmc" in self.sample_stats:  # independent draws pass, whatever they are draws of
            found = replace(found, ok=False, advice="")
        return replace(found, advice=f"{found.advice} {self.approximation}".strip())

    def warn_unless_converged(self) -> None:
        if not self.partial and not self.diagnosis.ok:
            so = ", so it will refuse to predict" * self.gave_up
            warn(f"The fit has not converged{so}. {self.diagnosis.advice}", ConvergenceWarning)

    @cached_property
    def interaction(self) -> Interaction:
        return Interaction(self.predictor())

    @cached_property
    def live(self) -> Array:
        """Marks (rank, draws) of the components that count in selection. A prior's all do."""
        if self.source == "prior" or not any(side.prior.selects for side in self.problem.sides):
            return np.ones((self.problem.spec.rank, 1), dtype=bool)
        predictor = Predictor(self.problem, self.draws, self.seed, cores=self.cores)
        return coefficients.live_components(predictor)

    def require_whole(self, user: str, fix: str = "Work from the draws of sample_cells.") -> None:
        if self.embedding is not None:
            part = "this one had an offset or a likelihood of your own in PyMC"
            raise ValueError(f"{user} needs the whole model, but {part}. {fix}")

    def check_exact(self, refusal: str) -> None:
        if self.quick_update is not None:
            raise ValueError(
                f"{refusal}: it comes from a quick update, which is an approximation. Use "
                "update(..., refit=True), or fit its .data."
            )

    def check_loo(self, title: str) -> None:
        if self.source == "prior":
            raise ValueError(f"{title} holds prior draws, but LOO needs a posterior: use fit.")
        self.check_exact(f"{title} has no LOO")
        if (size := self.predictor().size) < loo.FEWEST_DRAWS:
            raise ValueError(f"{title} has {size} draws: LOO needs at least {loo.FEWEST_DRAWS}.")

    @cached_property
    def loo(self) -> pd.DataFrame:
        return loo.pointwise(self.predictor(), [values for _, values in self.identified.values()])


def fit_of(result: Any) -> Fit:
    """Give what a `Posterior` or a `PointEstimate` holds."""
    return result._fit  # noqa: SLF001  (they keep it out of the public interface)
