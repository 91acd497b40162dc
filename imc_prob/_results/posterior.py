"""The result of `IMC.fit`."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from imc_prob._checks import check_choice, check_count, check_probability
from imc_prob._data import Cells, Data
from imc_prob._display import Summarised
from imc_prob._gibbs.run import LOG_LIKELIHOOD, Run
from imc_prob._memory import require_memory
from imc_prob._problem import Problem, State
from imc_prob._results import inference_data, prediction
from imc_prob._results.arviz import native
from imc_prob._results.diagnostics import ConvergenceWarning, Diagnosis, diagnose
from imc_prob._results.latent import Latent
from imc_prob._results.netcdf import FilePath
from imc_prob._results.reading import Reading
from imc_prob._results.saving import save_fit, save_run
from imc_prob._sampling import Resources, budgeted, sample
from imc_prob._seeds import as_entropy
from imc_prob._types import Array, Seed, Table
from imc_prob._warnings import warn

if TYPE_CHECKING:
    import xarray as xr

_WATCHED_CELLS = 200


class Posterior(Reading, Summarised):
    """Draws of a model's factors, from which any cell can be predicted.

    Made by `IMC.fit`, `IMC.sample_prior`, `IMC.from_pymc` and `load`. No method changes it.

    Notes
    -----
    The methods that take ``cells`` want a table with the data's two id columns, and its offset
    column if it has one. A row or column without observations is *cold*: its own effects come
    from their prior, so its intervals are wider. They also take:

    ``row_features``, ``col_features``
        Features of ids that the data did not list, in the same form as for `Data`.
    ``random_seed``
        Seeds the cold effects and simulated noise. The default is the fit's own seed, so
        repeated calls agree.
    ``offset``
        Only after `IMC.from_pymc`, if the model had an offset: its draws (chain, draw, cell).
    """

    _data: Data
    _problem: Problem
    _draws: State  # (chain, draw, ...)
    _source: str  # "gibbs", "nuts", "pymc" or "prior"
    _seed: int
    _sample_stats: dict[str, Array]
    _run: Run | None  # what `extend` goes on from

    @classmethod
    def _from_draws(
        cls,
        data: Data,
        problem: Problem,
        draws: State,
        *,
        source: str,
        seed: int,
        sample_stats: Mapping[str, Array] | None = None,
    ) -> Self:
        posterior = cls()
        posterior._data, posterior._problem, posterior._run = data, problem, None
        posterior._draws = {name: np.ascontiguousarray(values) for name, values in draws.items()}
        posterior._source, posterior._seed = source, seed
        posterior._sample_stats = dict(sample_stats or {})
        return posterior

    @classmethod
    def _from_run(cls, data: Data, problem: Problem, run: Run) -> Self:
        draws = run.usable_draws()
        posterior = cls._from_draws(data, problem, draws, source="gibbs", seed=run.plan.seed)
        posterior._run = run
        return posterior

    def _latent(self, random_seed: Seed = None) -> Latent:
        seed = self._seed if random_seed is None else as_entropy(random_seed)
        return Latent(self._problem, self._draws, seed)

    @property
    def data(self) -> Data:
        """The data that were fitted."""
        return self._data

    @property
    def partial(self) -> bool:
        """Whether sampling was interrupted before it had all its draws."""
        return self._run is not None and bool(self._run.unfinished)

    def predict(
        self,
        cells: Table,
        *,
        prob: float = 0.9,
        row_features: Any = None,
        col_features: Any = None,
        random_seed: Seed = None,
    ) -> pd.DataFrame:
        """Predict cells, with central intervals of probability ``prob``.

        Returns
        -------
        pandas.DataFrame
            In the order of ``cells``: the two ids; ``mean``, ``mean_lower`` and ``mean_upper``
            (the expected value and its credible interval); ``median``, ``sd``, ``lower`` and
            ``upper`` (of a new observation); for an ordinal model ``p_<level>``; and
            ``cold_row`` and ``cold_col``.

        Notes
        -----
        Under a log link a cold cell's expected count need not be finite. ``mean`` and ``sd`` are
        then approximations: they cap each draw of the rate at twice the largest observed, or at
        three times the cell's median rate if that is more. The intervals are not capped.
        """
        check_probability("prob", prob)
        found = self._data._cells(cells, row_features, col_features)
        return prediction.summarise(self._latent(random_seed), found, prob)

    def sample_cells(
        self,
        cells: Table,
        *,
        kind: str = "latent",
        row_features: Any = None,
        col_features: Any = None,
        random_seed: Seed = None,
    ) -> "xr.DataArray":
        """Give joint draws (chain, draw, cell) of some cells.

        ``kind`` is ``"latent"`` (x, with its offset), ``"mean"`` (the expected value given x) or
        ``"observation"`` (a new value).
        """
        check_choice("kind", kind, ["latent", "mean", "observation"])
        latent = self._latent(random_seed)
        found = self._data._cells(cells, row_features, col_features)
        require_memory(
            8 * latent.size * len(found), "These draws", "Ask for fewer cells at a time."
        )
        draws = prediction.cell_draws(latent, found, kind)
        ids = inference_data.id_labels(found)
        return inference_data.dataset({kind: (("cell",), draws)}, **ids)[kind]

    def log_predictive(
        self,
        observations: Table,
        *,
        row_features: Any = None,
        col_features: Any = None,
        random_seed: Seed = None,
    ) -> Array:
        """Give ``ln mean_over_draws p(y | x)`` for each line of a table of cells and values.

        A line without a value gets NaN.
        """
        found = self._data._cells(observations, row_features, col_features, with_values=True)
        return prediction.log_predictive(self._latent(random_seed), found)

    def diagnose(self) -> Diagnosis:
        """Report whether the chains have converged, and what to try if not."""
        return self._diagnosis

    @cached_property
    def _diagnosis(self) -> Diagnosis:
        return diagnose(
            {name: values for name, (_, values) in self._identified.items()},
            stride=self._run.plan.stride if self._run else None,
            divergences=int(np.sum(self._sample_stats.get("diverging", 0))),
            hint=self._problem.likelihood.mixing_hint,
        )

    def _warn_unless_converged(self) -> None:
        if not self.partial and not self.diagnose().ok:
            warn(f"The fit has not converged. {self.diagnose().advice}", ConvergenceWarning)

    @cached_property
    def _watched(self) -> Cells:
        """Random cells, without offsets, that are the same for all fits of the data."""
        data, (rows, cols) = self._data, (self._data._rows, self._data._cols)
        size = len(rows.ids) * len(cols.ids)
        chosen = np.random.default_rng(0).choice(size, min(size, _WATCHED_CELLS), replace=False)
        i, j = np.divmod(chosen, len(cols.ids))
        offset = {data._offset_name: np.zeros(i.size)} if data._offset_name else {}
        return data._cells(pd.DataFrame({rows.name: rows.ids[i], cols.name: cols.ids[j]} | offset))

    @cached_property
    def _identified(self) -> dict[str, tuple[tuple[str, ...], Array]]:
        problem, latent = self._problem, self._latent()
        found: dict[str, tuple[tuple[str, ...], Array]] = {
            each.name: ((each.dim,) if each.dim else (), self._draws[each.name])
            for each in problem.likelihood.learned_parameters(problem.response)
            if each.dim not in ("row", "col")
        }
        total = self._draws.get(LOG_LIKELIHOOD)
        if total is None:
            total = prediction.total_log_likelihood(latent)
        found[LOG_LIKELIHOOD] = (), total
        found["x"] = ("cell",), prediction.cell_draws(latent, self._watched, "latent")
        return found

    @cached_property
    def idata(self) -> Any:
        """The draws, as the ``InferenceData`` or ``DataTree`` that the installed ArviZ takes.

        ``posterior`` holds what the data identify: the learned noise parameters,
        ``total_log_likelihood``, and ``x`` at 200 random cells, whose ids are in
        ``constant_data``. ``factors`` holds every variable of the PyMC model; these differ
        between chains by sign, order and scale.
        """
        return self.to_idata()

    def to_idata(
        self,
        *,
        log_likelihood: bool = False,
        posterior_predictive: bool = False,
        random_seed: Seed = None,
    ) -> Any:
        """Give `idata`, with the groups asked for. Each holds ``y`` (chain, draw, observation)."""
        latent = self._latent(random_seed)
        # ArviZ 1 cannot summarise beside a coordinate that is no index, so the ids go apart.
        groups = {
            "posterior": inference_data.dataset(self._identified),
            "constant_data": inference_data.constant_group(self._watched),
            "factors": inference_data.factor_group(latent, self._data, self._draws),
            "observed_data": inference_data.observed_group(self._data, latent),
        }
        if self._sample_stats:
            stats = {name: ((), values) for name, values in self._sample_stats.items()}
            groups["sample_stats"] = inference_data.dataset(dict(stats))
        if log_likelihood or posterior_predictive:
            cells = prediction.training_cells(self._data)
            groups |= inference_data.pointwise_groups(
                latent, cells, log_likelihood, posterior_predictive
            )
        return native(groups)

    def extend(
        self,
        draws: int | None = None,
        *,
        cores: int | None = None,
        executor: Any = None,
        progressbar: bool = True,
    ) -> "Posterior":
        """Give a new posterior with ``draws`` more for each chain, as if drawn in one go.

        After an interruption, every chain is brought to the length of the longest, plus ``draws``;
        or, without ``draws``, to the length first asked for. The other arguments are those of
        `IMC.fit`.
        """
        if draws is not None or not self.partial:
            check_count("draws", draws)
        resources, run = Resources(cores, executor, progressbar), self._run
        if run is None:
            raise ValueError(
                f'Only a fit with sampler="gibbs" can go on, not {self._source} draws.'
            )
        plan = run.plan
        if draws is not None:
            plan = replace(plan, draws=max(each.draws for each in run.chains) + int(draws))
        plan = budgeted(self._problem, plan, len(run.chains), resources)
        longer = run.replanned(self._problem, plan)
        sample(self._problem, longer, resources)
        posterior = self._from_run(self._data, self._problem, longer)
        posterior._warn_unless_converged()
        return posterior

    def save(self, path: FilePath) -> None:
        """Write the model, data, draws and sampler state to one netCDF file, for `load`.

        A failed save leaves an existing file as it was.
        """
        data, spec = self._data, self._problem.spec
        if self._run is not None:
            save_run(path, data, spec, self._run)
        else:
            details = {"kind": "draws", "source": self._source, "seed": self._seed}
            save_fit(path, data, spec, self._draws, details, {"sample_stats": self._sample_stats})

    def _summary(self) -> tuple[str, Mapping[str, str], list[str]]:
        chains, draws = self._draws["row_coef"].shape[:2]
        n_rows, n_cols = self._data.shape
        fields = self._problem.spec.fields() | {
            "data": f"{self._data.n_observed:,} observations of {n_rows:,} x {n_cols:,}",
            "draws": f"{chains} x {draws:,} ({self._source})",
        }
        notes = ["Partial: sampling was interrupted."] * self.partial
        if self._run:
            thins = [each.thin for each in self._run.chains if each.thin]
            fields["sweeps per draw"] = ", ".join(map(str, thins))
            if self._run.plan.stride > 1:
                notes.append(f"One draw in {self._run.plan.stride} is stored, to save memory.")
        if self._source == "prior":
            return "Prior draws", fields, notes
        found = self.diagnose()
        verdict = "yes" if found.ok else "NO: see diagnose()"
        fields["converged"] = f"{verdict} (R-hat {found.max_rhat:.3f}, ESS {found.min_ess:.0f})"
        return "Posterior", fields, notes
