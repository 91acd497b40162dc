"""The methods of `Posterior` that read a fit: rankings, features, components and LOO."""

from typing import TYPE_CHECKING, Any

import pandas as pd

from imc_prob._results.fit import HoldsFit
from imc_prob._results.predict import ranking
from imc_prob._results.read import coefficients, components, selection
from imc_prob._support.checks import check_choice, check_count
from imc_prob._support.types import Seed

if TYPE_CHECKING:
    import xarray as xr


class Reading(HoldsFit):
    """What can be read from a fit's draws."""

    def top_k(
        self,
        rows: Any = None,
        *,
        k: int = 10,
        by: str = "mean",
        prob: float = 0.9,
        cols: Any = None,
        exclude_seen: bool = True,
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
            draw for each row. Change ``random_seed`` to get other draws.
        exclude_seen : bool
            Leave out the observed cells. A row may then have fewer than k columns.

        Returns
        -------
        pandas.DataFrame
            By row, best first: the two ids, ``rank`` (from 1), ``score`` and the cold marks.
        """
        problem, predictor = self._fit.problem, self._fit.predictor(random_seed)
        wanted = ranking.find(problem.rows, rows, row_features)
        offered = ranking.find(problem.cols, cols, col_features)
        return ranking.top_k(
            predictor, wanted, offered, k=k, by=by, prob=prob, exclude_seen=exclude_seen
        )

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
        prob : float
            The probability of the central intervals.
        row_names, col_names : str or list of str, optional
            Only these features. The name of a text column stands for all its categories.
        top : int, optional
            Only this many features of each side: those with most importance in `inclusion`.

        Returns
        -------
        pandas.DataFrame
            For each pair: ``row_feature``, ``col_feature``; ``mean``, ``sd``, ``lower`` and
            ``upper`` in raw units; and ``inclusion``, the probability that some live component
            has both features in its slab, and so under a point mass that the entry is not zero.
            It is NaN if neither prior has a spike.
        """
        return coefficients.pair_table(
            self._fit.predictor(), self._fit.live, (row_names, col_names), top, prob
        )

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
        return coefficients.pair_draws(self._fit.predictor(), (row_names, col_names), top)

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
            Each group of `imc_prob.features` has a last line, with its ``importance`` alone.

        Notes
        -----
        A dead component, which has shrunk too far for the data to see, does not count as using a
        feature. The prior probability counts every component, so ``bayes_factor`` errs low.
        """
        return coefficients.feature_table(self._fit.predictor(), self._fit.live)

    def select(self, *, fdr: float = 0.1) -> pd.DataFrame:
        """Give the features that are discoveries at a Bayesian false discovery rate.

        Parameters
        ----------
        fdr : float
            The largest expected share of false ones among them: the mean of ``1 - inclusion``.

        Returns
        -------
        pandas.DataFrame
            The most lines of `inclusion` that keep to that rate, most probable first. A feature
            that is less likely than not is never among them.
        """
        return selection.discoveries(self.inclusion(), fdr)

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
        return components.aligned_factors(self._fit.interaction, count, basis == "sparse")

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
