"""The result of `IMC.fit`."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from numbers import Real
from typing import TYPE_CHECKING, Any

import pandas as pd

from imc_prob._results.act.update import update
from imc_prob._results.acting import Acting
from imc_prob._results.check.diagnostics import Diagnosis
from imc_prob._results.check.report import Check, check
from imc_prob._results.fit import Fit
from imc_prob._results.predict import prediction
from imc_prob._results.read import inference_data
from imc_prob._results.read.log_prior import log_priors
from imc_prob._results.reading import Reading
from imc_prob._runs.sampling import Resources, budgeted, sample
from imc_prob._storage.netcdf import FilePath
from imc_prob._storage.saving import save_fit
from imc_prob._support.arviz import native
from imc_prob._support.checks import check_choice, check_count, check_probability
from imc_prob._support.display import Summarised
from imc_prob._support.memory import require_memory
from imc_prob._support.types import Array, Seed, Table

if TYPE_CHECKING:
    import xarray as xr


class Posterior(Reading, Acting, Summarised):
    """Draws of a model's factors, from which any cell can be predicted.

    Made by `IMC.fit`, `IMC.sample_prior`, `IMC.from_pymc`, `update` and `load`. No method
    changes it.

    Notes
    -----
    The methods that take ``cells`` want a table with the data's two id columns, its offset and
    cell features, and its trials, precision and censoring where the answer depends on them. A row
    or column without observations is *cold*: its own effects come from their prior, so its
    intervals are wider. They also take:

    ``row_features``, ``col_features``
        Features of ids that the data did not list, in the same form as for `Data`.
    ``random_seed``
        Seeds the cold effects and simulated noise. The default is the fit's own seed, so
        repeated calls agree. Different fits get independent noise, whatever the seeds.
    ``offset``
        Only after `IMC.from_pymc`, if the model had an offset: its draws (chain, draw, cell).
    """

    @property
    def partial(self) -> bool:
        """Whether sampling was interrupted before it had all its draws."""
        return self._fit.partial

    def predict(
        self,
        cells: Table,
        *,
        prob: float | None = 0.9,
        above: float | None = None,
        row_features: Any = None,
        col_features: Any = None,
        random_seed: Seed = None,
    ) -> pd.DataFrame:
        """Predict cells, with central intervals of probability ``prob``.

        With ``prob=None`` the table has only the ids, ``mean`` and the cold marks, and is quicker.

        Returns
        -------
        pandas.DataFrame
            In the order of ``cells``: the two ids; ``mean``, ``mean_lower`` and ``mean_upper``
            (the expected value and its credible interval); ``median``, ``sd``, ``lower`` and
            ``upper`` (of a new observation); for an ordinal model ``p_<level>``; with ``above``,
            ``prob_above``, the probability that a new observation is greater than that number;
            and ``cold_row`` and ``cold_col``. For censored data, all speak of the true value.

        Notes
        -----
        Under a log link a cold cell's expected count need not be finite. ``mean`` and ``sd`` are
        then approximations: they cap each draw of the rate at twice the largest observed, or at
        three times the cell's median rate if that is more. The intervals are not capped.

        ``median``, ``lower`` and ``upper`` are exact, given the draws, for bits, levels and counts
        up to 256. Otherwise they are approximations, from at least 2,000 values of the noise.
        """
        if prob is not None:
            check_probability("prob", prob)
        elif above is not None:
            raise ValueError(
                "prob=None gives the means alone, so above= needs a prob, such as 0.9."
            )
        if above is not None and (isinstance(above, bool) or not isinstance(above, Real)):
            raise TypeError(f"above must be one number, not {type(above).__name__}.")
        if above is not None and not math.isfinite(above):
            raise ValueError(f"above must be finite, not {above}.")
        if prob is None:
            found = self._fit.records.cells(cells, row_features, col_features, needs=["trials"])
            return prediction.expected_values(self._fit.predictor(random_seed), found)
        found = self._fit.records.cells(cells, row_features, col_features)
        return prediction.summarise(self._fit.predictor(random_seed), found, prob, above)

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
        predictor = self._fit.predictor(random_seed)
        needs = {"latent": [], "mean": ["trials"], "observation": ["trials", "precision"]}[kind]
        found = self._fit.records.cells(cells, row_features, col_features, needs=needs)
        require_memory(
            8 * predictor.size * len(found), "These draws", "Ask for fewer cells at a time."
        )
        draws = prediction.cell_draws(predictor, found, kind)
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

        A line without a value gets NaN, and a censored one the mass of its tail.
        """
        found = self._fit.records.cells(observations, row_features, col_features, with_values=True)
        return prediction.log_predictive(self._fit.predictor(random_seed), found)

    def diagnose(self) -> Diagnosis:
        """Report whether the chains have converged, and what to try if not.

        Chains converge on a wrong model too: `check` says whether it suits the data.
        """
        return self._fit.diagnosis

    def check(self, *, random_seed: Seed = None) -> Check:
        """Report whether the model suits the data, and which argument to change if not.

        The residuals of 20 draws are held against replicates, for patterns left over, effects
        left out, piles at a limit, excess zeros, dispersion, uneven noise, tails and skew.
        """
        return check(self._fit, random_seed)

    @cached_property
    def idata(self) -> Any:
        """The draws, as the ``InferenceData`` or ``DataTree`` that the installed ArviZ takes.

        ``posterior`` holds what the data identify: the learned noise parameters,
        ``total_log_likelihood``, and ``x`` at 200 random cells, whose ids are in
        ``constant_data``. ``factors`` holds every variable of the PyMC model; these differ
        between chains by sign, order and scale. ``sample_stats`` holds the sampler's acceptance
        rates.
        """
        return self.to_idata()

    def to_idata(
        self,
        *,
        log_likelihood: bool = False,
        posterior_predictive: bool = False,
        log_prior: bool = False,
        random_seed: Seed = None,
    ) -> Any:
        """Give `idata`, with the groups asked for.

        ``log_likelihood`` and ``posterior_predictive`` hold ``y`` (chain, draw, observation).
        ``log_prior``, for ArviZ's ``psense``, holds the log density (chain, draw) of each prior
        whose size is not learned, under its variable's name. That of P or Q is in units of its
        scale, and takes a zero's mass for its density.
        """
        predictor = self._fit.predictor(random_seed)
        # ArviZ 1 cannot summarise beside a coordinate that is no index, so the ids go apart.
        groups = {
            "posterior": inference_data.posterior_group(predictor.problem, self._fit.identified),
            "constant_data": inference_data.constant_group(self._fit.watched),
            "factors": inference_data.factor_group(
                predictor.problem, self._fit.draws, self._fit.seed
            ),
            "observed_data": inference_data.observed_group(predictor.problem),
        }
        if self._fit.sample_stats:
            stats = {name: ((), values) for name, values in self._fit.sample_stats.items()}
            groups["sample_stats"] = inference_data.dataset(dict(stats))
        if log_prior:
            densities = log_priors(predictor.problem, self._fit.draws).items()
            groups["log_prior"] = inference_data.dataset({name: ((), a) for name, a in densities})
        if log_likelihood or posterior_predictive:
            cells = self._fit.records.own_cells()
            groups |= inference_data.pointwise_groups(
                predictor, cells, log_likelihood, posterior_predictive
            )
        if self._fit.approximation:
            groups["posterior"].attrs["approximation"] = self._fit.approximation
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
        `IMC.fit`. A fit with a store goes on in the same folder.
        """
        self._fit.check_exact("This posterior cannot be extended")
        if draws is not None or not self.partial:
            check_count("draws", draws)
        resources, run = Resources(cores, executor, progressbar), self._fit.run
        if run is None:
            raise ValueError(
                f'Only a fit with sampler="gibbs" can go on, not {self._fit.source} draws.'
            )
        plan = run.plan
        if draws is not None:
            plan = replace(plan, draws=max(each.draws for each in run.chains) + int(draws))
        plan = budgeted(self._fit.problem, plan, len(run.chains), resources, run.on_disk)
        with run.continued(self._fit.problem, plan) as (longer, save):
            sample(self._fit.problem, longer, resources, save)
        fit = Fit.of_run(self._fit.problem, longer, self._fit.seed)
        fit = replace(fit, cores=cores or self._fit.cores)
        fit.warn_unless_converged()
        return Posterior(fit)

    def update(
        self,
        observations: Table,
        *,
        row_features: Any = None,
        col_features: Any = None,
        refit: bool = False,
        cores: int | None = None,
        executor: Any = None,
        progressbar: bool = True,
        random_seed: Seed = None,
    ) -> "Posterior":
        """Give a new posterior that has also seen some more observations.

        Parameters
        ----------
        observations : DataFrame, dict of columns or Data
            Only the new lines, with the columns that the data had. Their ids may be new.
        row_features, col_features : optional
            Features of ids that the data did not list, as for `predict`. They are kept.
        refit : bool
            False is the quick way, and an **approximation**. In each stored draw, the own effects
            of the ids that the lines say most about are drawn again, given all their observations,
            and everything else is held. The result has no `loo` and no `extend`. True is exact: it
            samples all the data with this fit's settings, from where its chains stand.
        cores, executor, progressbar
            As for `IMC.fit`, with ``refit=True``.
        random_seed : int, numpy.random.Generator or None
            By default the fit's own.
        """
        resources, features = Resources(cores, executor, progressbar), (row_features, col_features)
        return Posterior(update(self._fit, observations, features, refit, resources, random_seed))

    def save(self, path: FilePath) -> None:
        """Write the model, data, draws and sampler state to one netCDF file, for `load`.

        A failed save leaves an existing file as it was.
        """
        save_fit(path, self._fit)

    def _summary(self) -> tuple[str, Mapping[str, str], list[str]]:
        chains, draws = self._fit.shape
        data = self._fit.problem.data
        n_rows, n_cols = data.shape
        fields = self._fit.problem.spec.fields() | {
            "data": f"{data.n_observed:,} observations of {n_rows:,} x {n_cols:,}",
            "draws": f"{chains} x {draws:,} ({self._fit.source})",
        }
        notes = ["Partial: sampling was interrupted."] * self.partial
        notes += filter(None, [self._fit.approximation])
        for side in self._fit.problem.sides:
            if bases := side.entities.bases:
                fields[f"{side.name} groups"] = ", ".join(each.name for each in bases)
                notes += [each.note for each in bases if each.note]
        if self._fit.run:
            # Chains from a file of format 1 may differ.
            thins = sorted({each.thin for each in self._fit.run.chains if each.thin})
            fields["sweeps per draw"] = ", ".join(map(str, thins))
            if self._fit.run.plan.stride > 1:
                notes.append(f"One draw in {self._fit.run.plan.stride} is stored, to save memory.")
        if self._fit.source == "prior":
            return "Prior draws", fields, notes
        found = self.diagnose()
        verdict = "yes" if found.ok else "NO: see diagnose()"
        fields["converged"] = f"{verdict} (R-hat {found.max_rhat:.3f}, ESS {found.min_ess:.0f})"
        return "Posterior", fields, notes
