"""The result of `IMC.fit`."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from numbers import Real
from typing import TYPE_CHECKING, Any

import pandas as pd

from imc_prob._results import inference_data
from imc_prob._results.act.held_out import calibrated_limits, read_held_out
from imc_prob._results.act.learning_curve import learning_curve
from imc_prob._results.act.next_cells import next_cells
from imc_prob._results.act.update import update
from imc_prob._results.check.diagnostics import Diagnosis
from imc_prob._results.check.report import Check, check
from imc_prob._results.embedding import LIKELIHOOD_NEEDED
from imc_prob._results.predict import prediction, ranking
from imc_prob._results.predict.predictor import Predictor
from imc_prob._results.read import coefficients, relations, shares
from imc_prob._results.rounds import finish
from imc_prob._results.saving import Result
from imc_prob._runs.sampling import Resources
from imc_prob._support.checks import check_choice, check_count, check_probability
from imc_prob._support.memory import require_memory
from imc_prob._support.seeds import as_entropy
from imc_prob._support.types import Array, Seed, Table

if TYPE_CHECKING:
    import xarray as xr


class Posterior(Result):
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
        calibration: Table | None = None,
        row_features: Any = None,
        col_features: Any = None,
        random_seed: Seed = None,
        offset: Any = None,
    ) -> pd.DataFrame:
        """Predict cells, with central intervals of probability ``prob``.

        With ``prob=None`` the table has only the ids, ``mean`` and the cold marks, and is quicker.

        ``calibration`` is a table of observations that the fit has not seen. It makes ``lower`` and
        ``upper`` conformal: even under a wrong model, each is passed by at most ``(1 - prob) / 2``
        of the values that are drawn as those were. That holds on average over cells, and for new
        ids approximately. Warm cells, new rows, new columns and both are calibrated apart, and
        each kind asked for needs ``2 / (1 - prob) - 1`` held-out cells, or new ids.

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
        ``median``, ``lower`` and ``upper`` are exact, given the draws, for bits, levels and counts
        up to 256, and otherwise approximations. So are ``mean`` and ``sd`` under a log link: they
        cap each draw of the rate, since a cold cell's need not be finite. Intervals are not capped.
        """
        if prob is not None:
            check_probability("prob", prob)
        elif above is not None or calibration is not None:
            name = "calibration" if above is None else "above"
            raise ValueError(
                f"prob=None gives the means alone, so {name}= needs a prob, such as 0.9."
            )
        if above is not None and (isinstance(above, bool) or not isinstance(above, Real)):
            raise TypeError(f"above must be one number, not {type(above).__name__}.")
        if above is not None and not math.isfinite(above):
            raise ValueError(f"above must be finite, not {above}.")
        if prob is None:
            found = self._fit.records.cells(cells, row_features, col_features, needs=["trials"])
            predictor = self._predictor(random_seed, offset)
            is_linear = predictor.problem.likelihood.mean_link.name == "identity"
            mean = predictor.means(found) if is_linear else prediction.of_means(predictor, found)
            return prediction.with_ids(found, {"mean": mean})
        found = self._fit.records.cells(cells, row_features, col_features)
        predictor = self._predictor(random_seed, offset)
        if calibration is None:
            return prediction.summarise(predictor, found, prob, above)
        self._fit.require_whole("calibration=")
        features = row_features, col_features
        held = read_held_out(self._fit.records, calibration, features, "calibration=")
        lower, upper = calibrated_limits(predictor, found, held, prob)
        return prediction.summarise(predictor, found, prob, above).assign(lower=lower, upper=upper)

    def sample_cells(
        self,
        cells: Table,
        *,
        kind: str = "latent",
        row_features: Any = None,
        col_features: Any = None,
        random_seed: Seed = None,
        offset: Any = None,
    ) -> "xr.DataArray":
        """Give joint draws (chain, draw, cell) of some cells.

        ``kind`` is ``"latent"`` (x, with its offset), ``"mean"`` (the expected value given x) or
        ``"observation"`` (a new value).
        """
        check_choice("kind", kind, ["latent", "mean", "observation"])
        if kind == "latent" and not self._fit.has_likelihood:
            predictor = self._fit.predictor(random_seed, offset=0.0)
        else:
            predictor = self._predictor(random_seed, offset)
        needs = {"latent": [], "mean": ["trials"], "observation": ["trials", "precision"]}[kind]
        found = self._fit.records.cells(cells, row_features, col_features, needs=needs)
        size = 8 * predictor.size * len(found)
        require_memory(size, "These draws", "Ask for fewer cells at a time.")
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
        offset: Any = None,
    ) -> Array:
        """Give ``ln mean_over_draws p(y | x)`` for each line of a table of cells and values.

        A line without a value gets NaN, and a censored one the mass of its tail.
        """
        found = self._fit.records.cells(observations, row_features, col_features, with_values=True)
        return prediction.log_predictive(self._predictor(random_seed, offset), found)

    def diagnose(self) -> Diagnosis:
        """Report whether the chains have converged, and what to try if not.

        Chains converge on a wrong model too: `check` says whether it suits the data.
        """
        return self._fit.diagnosis

    def check(self, *, random_seed: Seed = None) -> Check:
        """Report whether the model suits the data, and which argument to change if not.

        The residuals of 20 draws are held against replicates, for patterns left over, effects
        left out, piles at a limit, excess zeros, dispersion, uneven noise, tails, skew, and noise
        that persists along dates. A misfit that hardly moves the tails or the mean is only minor.
        """
        fit = self._fit
        if fit.source == "prior":
            raise ValueError("These are prior draws, but check() needs a posterior: use fit.")
        if not fit.has_likelihood:
            raise ValueError(f"check() needs the likelihood. {LIKELIHOOD_NEEDED}")
        seed = fit.seed if random_seed is None else as_entropy(random_seed)
        return check(replace(fit, is_allowed=True).predictor(), seed, fit.diagnosis.ok)

    def allow_unconverged(self) -> "Posterior":
        """Give the same draws, with their answers, after a default fit that did not converge.

        Such a fit otherwise refuses to predict or summarise, since it may be wrong.
        """
        return Posterior(replace(self._fit, is_allowed=True))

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
        wanted = log_likelihood, posterior_predictive, log_prior
        return inference_data.to_idata(self._fit, *wanted, random_seed)

    def extend(
        self,
        draws: int | None = None,
        *,
        cores: int | None = None,
        executor: Any = None,
        progressbar: bool = True,
    ) -> "Posterior":
        """Give a new posterior with ``draws`` more for each chain, as if drawn in one go.

        After an interruption, every chain is brought to the length of the longest, plus ``draws``.
        Without ``draws``, an interrupted fit is finished as first asked, and a default fit that
        has not converged goes on until it does, for up to as long again. The other arguments are
        those of `IMC.fit`. A fit with a store goes on in the same folder.
        """
        self._fit.check_exact("This posterior cannot be extended")
        if draws is not None:
            check_count("draws", draws)
        elif not (self.partial or self._fit.gave_up):
            raise TypeError("This fit has finished, so extend needs a number of draws.")
        resources, run = Resources(cores or self._fit.cores, executor, progressbar), self._fit.run
        if run is None:
            raise ValueError(
                f'Only a fit with sampler="gibbs" can go on, not {self._fit.source} draws.'
            )
        with run.sink.continued(run) as longer:
            last = None
            if run.ended and self._fit.gave_up:
                longer.plan = replace(longer.plan, budget=2 * run.round.sweeps)
            if draws is not None:
                last = longer.round._replace(draws=int(run.taken.max()) + int(draws))
                longer.plan = replace(longer.plan, draws=run.plan.draws and last.draws)
            elif run.ended or not longer.ended:
                longer.begin(longer.round)
            fit, given = finish(longer, resources, last), self._fit.draws.shape[1]
            if longer.ended and longer.round.draws < given:  # the rounds have thinned them
                fit = finish(longer, resources, longer.round._replace(draws=given))
        fit.warn_unless_converged()
        return Posterior(fit)

    def update(
        self,
        observations: Table,
        *,
        row_features: Any = None,
        col_features: Any = None,
        refit: bool | None = None,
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
        row_features, col_features, random_seed
            As in `predict`. The features are kept.
        refit : bool, optional
            True is exact: it samples all the data with this fit's settings. False is the quick way,
            an **approximation** with no `loo` and no `extend`, which draws only some ids' own
            effects again. It is refused where it would not come near a refit, as for many lines.
            By default the update is quick where it can be, and else a refit.
        cores, executor, progressbar
            As for `IMC.fit`, in a refit.
        """
        resources, features = Resources(cores, executor, progressbar), (row_features, col_features)
        return Posterior(update(self._fit, observations, features, refit, resources, random_seed))

    def top_k(
        self,
        rows: Any = None,
        *,
        k: int = 10,
        by: str = "mean",
        prob: float = 0.9,
        cols: Any = None,
        exclude_seen: bool | str = True,
        row_features: Any = None,
        col_features: Any = None,
        random_seed: Seed = None,
    ) -> pd.DataFrame:
        """Find each row's k columns with the highest expected value, at an offset of 0.

        Any cell features are held at their training means, or at 0 under ``effects="none"``.

        Parameters
        ----------
        rows, cols : list of ids, optional
            The rows, and the columns to choose from. By default all that the data list, and the
            new ones in ``row_features`` or ``col_features``.
        k : int
        by : {"mean", "upper", "thompson"}
            Rank by `predict`'s ``mean``, by its ``mean_upper`` at ``prob``, or by one posterior
            draw for each row, which is fresh in each call unless ``random_seed`` is given.
        exclude_seen : bool or "positive"
            Leave out the observed cells, or only those above 0, so as to rank a link table's zeros.
            A row may then have fewer than k columns. It is an error if no row has any.

        Returns
        -------
        pandas.DataFrame
            By row, best first: the two ids, ``rank`` (from 1), ``score`` and the cold marks.
        """
        if by == "thompson" and random_seed is None:
            random_seed = as_entropy(None)
        problem, predictor = self._fit.problem, self._fit.predictor(random_seed)
        wanted = ranking.find(problem.rows, rows, row_features)
        offered = ranking.find(problem.cols, cols, col_features)
        return ranking.top_k(predictor, wanted, offered, k, by, prob, exclude_seen)

    def coefficients(
        self,
        *,
        prob: float = 0.9,
        row_names: Any = None,
        col_names: Any = None,
        top: int | None = None,
    ) -> pd.DataFrame:
        """Summarise P Q: the change in x for each unit of a row feature times a column feature.

        Parameters
        ----------
        row_names, col_names : str or list of str, optional
            Only these features. The name of a text column stands for all its categories.
        top : int, optional
            Only this many features of each side: those with most importance in `inclusion`.

        Returns
        -------
        pandas.DataFrame
            For each pair: ``row_feature``, ``col_feature``; ``mean``, ``sd``, ``lower`` and
            ``upper`` (at ``prob``) in raw units; and ``inclusion``, the probability that some live
            component has both features in its slab, and so under a point mass that the entry is
            not zero. It is NaN if neither prior has a spike.
        """
        names = row_names, col_names
        return coefficients.pair_table(self._fit.predictor(), self._fit.live, names, top, prob)

    def cell_coefficients(self, *, prob: float = 0.9) -> pd.DataFrame:
        """Summarise gamma: the change in x for each raw unit of a feature of one observation.

        Returns
        -------
        pandas.DataFrame
            Indexed by encoded feature: ``mean``, ``sd``, and the central interval of probability
            ``prob``, ``lower`` to ``upper``. Every category has a line, so the data identify only
            their differences; take those from the draws of ``cell_weights`` in `idata`.
        """
        return coefficients.cell_table(self._fit.predictor(), prob)

    def sample_coefficients(
        self, *, row_names: Any = None, col_names: Any = None, top: int | None = None
    ) -> "xr.DataArray":
        """Give the draws (chain, draw, row_feature, col_feature) of P Q, labelled for ArviZ.

        Unlike P and Q, their product is the same under any sign, order and scale of the
        components. The arguments choose features, as in `coefficients`.
        """
        draws, labels = coefficients.pair_draws(self._fit.predictor(), (row_names, col_names), top)
        return inference_data.dataset({"PQ": (tuple(labels), draws)}, **labels)["PQ"]

    def inclusion(self) -> pd.DataFrame:
        """Say what each feature does.

        Returns
        -------
        pandas.DataFrame
            ``side`` and ``feature``; ``inclusion``, the probability that it interacts with some
            feature of the other side (NaN under a prior without a spike); ``importance``, the
            root mean square of its part of the interaction, in the units of x; and ``slope``, its
            mean effect on x for each raw unit. Those two are means over up to 250 draws.
            ``prior_inclusion`` is the probability before seeing the values, and ``bayes_factor``
            the posterior odds over the prior odds, as far as the number of draws resolves them.
            It errs low, since only the prior counts components that are too small for the data to
            see. Each group of `imc_prob.features` has a last line, with its ``importance`` alone.
        """
        return coefficients.feature_table(self._fit.predictor(), self._fit.live)

    def select(self, *, fdr: float = 0.1) -> pd.DataFrame:
        """Give the lines of `inclusion` that are discoveries at a Bayesian false discovery rate.

        They are the most lines whose mean of ``1 - inclusion`` is at most ``fdr``, most probable
        first. A feature that is less likely than not is never among them.
        """
        return coefficients.discoveries(self.inclusion(), fdr)

    @property
    def effective_rank(self) -> int:
        """The number of components that the data determine; a rule of thumb, not a test.

        These are the leading singular components of the posterior mean of U V' (doubly centred, in
        a model with biases) that are larger than the posterior's uncertainty about them.
        """
        return self._fit.interaction.effective_rank

    def aligned_factors(self, *, rank: int | None = None, basis: str = "sparse") -> "xr.Dataset":
        """Give the factors in one basis for all chains, for display and not for prediction.

        Parameters
        ----------
        rank : int, optional
            The most components. By default `effective_rank`.
        basis : {"sparse", "principal"}
            The basis in which P and Q are sparsest, or that of the singular vectors.

        Returns
        -------
        xarray.Dataset
            Means over up to 250 draws of ``P`` (row_feature, component), ``Q`` (component,
            col_feature), ``U`` (row, component) and ``V`` (col, component), largest component
            first. ``P_sd`` and so on are their standard deviations, given the basis.
        """
        check_choice("basis", basis, ["sparse", "principal"])
        check_count("rank", 1 if rank is None else rank)
        count = self.effective_rank if rank is None else rank
        return self._fit.interaction.aligned(count, basis == "sparse")

    def loo(self) -> pd.DataFrame:
        """Approximate each observation's leave-one-out density by PSIS, as `compare` does.

        Returns
        -------
        pandas.DataFrame
            In the order of `Data.to_frame`: the two ids, ``elpd``, ``p`` and ``pareto_k``. Above
            0.7 (less with few draws) k marks an unreliable value. It is NaN where the importance
            weights have no tail, which is harmless.
        """
        self._fit.check_loo("This")
        return self._fit.loo.copy()

    def next_cells(
        self,
        k: int,
        *,
        goal: str = "learn",
        candidates: Table | None = None,
        row_features: Any = None,
        col_features: Any = None,
        random_seed: Seed = None,
    ) -> pd.DataFrame:
        """Choose a batch of k cells to measure, each given the ones before it.

        The batch is a greedy approximation to the best one.

        Parameters
        ----------
        k : int
            At most 2,000, and no more than the candidates.
        goal : {"learn", "maximum"}
            Lower the posterior variance of x over the whole matrix, or find cells with a large x.
        candidates : DataFrame or dict of columns, optional
            Cells as for `predict`, measured or not. By default all unmeasured cells, those of new
            ids in ``row_features`` or ``col_features`` included, at the data's median offset,
            trials and precision, and with cell features as in `top_k`.

        Returns
        -------
        pandas.DataFrame
            In the order chosen, under the index of ``candidates``: the two ids, ``rank`` (from 1),
            ``score`` and the cold marks. The score is what a cell adds to those before it: the
            expected fall in x's mean variance, or the rise in ``E ln(1 + hits)``, where a hit is a
            cell among about the k largest.
        """
        self._fit.require_whole("next_cells")
        predictor = self._fit.predictor(random_seed)
        return next_cells(predictor, k, goal, candidates, (row_features, col_features))

    def learning_curve(
        self, sizes: Any, *, random_seed: Seed = None, progressbar: bool = True
    ) -> pd.DataFrame:
        """Forecast the error after measuring more cells, chosen at random.

        This is an approximation by simulation, which trusts the model and holds its rank.

        Parameters
        ----------
        sizes : list of int
            Totals of observations, which include the fitted ones. A size of k times the data costs
            up to about k / 4 fits.

        Returns
        -------
        pandas.DataFrame
            Indexed by the sizes: ``own_error``, the posterior variance of x to expect, averaged
            over all cells of the observed rows and columns; ``own_error_se``, its standard error
            over the simulations; and ``pessimistic``. If the data do not tell the own effects from
            zero, ``own_error`` takes them as nearly absent, and ``pessimistic`` as large as is
            credible. Otherwise the two are equal. `imc_prob.plots.learning_curve` draws it.
        """
        self._fit.require_whole("learning_curve")
        return learning_curve(self._fit, sizes, self._fit.predictor(random_seed).seed, progressbar)

    def associations(
        self,
        side: str = "col",
        *,
        ids: Any = None,
        prob: float = 0.9,
        row_features: Any = None,
        col_features: Any = None,
        random_seed: Seed = None,
    ) -> pd.DataFrame:
        """Give the correlations between columns (or rows) that the features do not explain.

        For columns j and l it is ``v_j' C v_l / sqrt((v_j' C v_j + s_j) (v_l' C v_l + s_l))``,
        where C is the covariance of the rows' own factors, and s the noise's variance on the scale
        of x. So it is the correlation of two observations in one row, given that row's features
        and overall level, and it vanishes with the own factors.

        Parameters
        ----------
        side : {"col", "row"}
        ids : list of ids, optional
            From 2 to 1,000, which may be cold. By default all that have observations.

        Returns
        -------
        pandas.DataFrame
            A line for each pair: ``first``, ``second``, ``mean``, ``lower`` and ``upper`` (at
            ``prob``), from up to 1,000 draws. `imc_prob.plots.associations` draws it.
        """
        self._fit.require_whole("associations")
        features = row_features, col_features
        return relations.associations(self._fit.predictor(random_seed), side, ids, features, prob)

    def variance_explained(self, *, prob: float = 0.9) -> pd.DataFrame:
        """Split the variance of x plus noise among the parts of the model.

        The variance is on the scale of x, without its offset, over all cells of the observed rows
        and columns. Parts that overlap share in proportion to their own variances. The noise's
        share is an approximation for counts and binomial values.

        Returns
        -------
        pandas.DataFrame
            Indexed by part: ``mean``, which sums to 1, and the central interval of probability
            ``prob``, ``lower`` to ``upper``, from up to 1,000 draws. The parts are those that the
            model has of ``row features``, ``col features``, ``feature interactions``,
            ``cell features``, each ``row group: <name>`` and ``col group: <name>``,
            ``row effects``, ``col effects``, ``row features x col effects`` (each column's own
            response to the rows' features), ``row effects x col features``, ``own interactions``
            and ``noise``. Own effects' interactions that are too weak to tell from noise lower
            their part's ``lower``, and raise the noise's ``upper``.
        """
        self._fit.require_whole("variance_explained")
        return shares.variance_explained(self._fit.predictor(), prob)

    def similar(
        self,
        ids: Any,
        *,
        side: str = "col",
        k: int = 10,
        row_features: Any = None,
        col_features: Any = None,
    ) -> pd.DataFrame:
        """Find the k columns (or rows) whose predicted profiles are most like those of ``ids``.

        A column's profile is its posterior mean of x in every observed row, without offsets and
        cell features. Neighbours come from all listed ids, and the new ones in the side's features.
        The means are over up to 500 draws, and a long profile is approximated in 200 directions.

        Returns
        -------
        pandas.DataFrame
            By id, nearest first: ``id``, ``neighbour``, and ``similarity``, the correlation of the
            two profiles, or 0 if one is flat. An id has fewer than k lines if there are fewer
            other ids.
        """
        return relations.similar(self._fit.predictor(), ids, side, k, (row_features, col_features))

    def _predictor(self, random_seed: Seed, offset: Any) -> Predictor:
        if not self._fit.has_likelihood:
            raise ValueError(LIKELIHOOD_NEEDED)
        return self._fit.predictor(random_seed, offset)

    def _summary(self) -> tuple[str, Mapping[str, str], list[str]]:
        chains, draws = self._fit.draws.shape
        data = self._fit.problem.data
        fields = self._fit.problem.spec.fields() | {
            "data": f"{data.n_observed:,} observations of {data.shape[0]:,} x {data.shape[1]:,}",
            "draws": f"{chains} x {draws:,} ({self._fit.source})",
        }
        notes = ["Partial: sampling was interrupted."] if self.partial else []
        notes += filter(None, [self._fit.approximation])
        if self._fit.embedding:
            notes.append("Your own variables are not checked here.")
        for side in self._fit.problem.sides:
            if bases := side.entities.bases:
                fields[f"{side.name} groups"] = ", ".join(each.name for each in bases)
                notes += [each.note for each in bases if each.note]
        if self._fit.run:
            fields["sweeps per draw"] = str(self._fit.run.round.thin)
        if self._fit.source == "prior":
            return "Prior draws", fields, notes
        found = self.diagnose()
        verdict = "yes" if found.ok else "NO: see diagnose()"
        fields["converged"] = f"{verdict} (R-hat {found.max_rhat:.3f}, ESS {found.min_ess:.0f})"
        return "Posterior", fields, notes
