"""The methods of `Posterior` that say what to measure next, and what goes with what."""

from typing import Any

import pandas as pd

from imc_prob._results.act.next_cells import next_cells
from imc_prob._results.fit import HoldsFit
from imc_prob._results.predict.matrix import side_index_of
from imc_prob._results.read import associations, shares, similar
from imc_prob._support.types import Seed, Table


class Acting(HoldsFit):
    """What a fit says to do. None of it depends on the factors' rotation, sign or order."""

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

        Notes
        -----
        The batch is an approximation to the best one. It is built greedily, from up to 800 draws
        and a shortlist of 12,000 candidates. ``"learn"`` takes the posterior as Gaussian, and an
        observation as x plus noise whose precision is the expected Fisher information.
        """
        self._require_whole_model("next_cells")
        predictor = self._fit.predictor(random_seed)
        return next_cells(predictor, k, goal, candidates, (row_features, col_features))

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
        prob : float
            The probability of the central intervals.

        Returns
        -------
        pandas.DataFrame
            A line for each pair: ``first``, ``second``, ``mean``, ``lower`` and ``upper``, from
            up to 1,000 draws. `imc_prob.plots.associations` draws it.
        """
        self._require_whole_model("associations")
        features = (row_features, col_features)[side_index_of(side)]
        return associations.associations(
            self._fit.predictor(random_seed), side, ids, features, prob
        )

    def variance_explained(self, *, prob: float = 0.9) -> pd.DataFrame:
        """Split the variance of x plus noise among the parts of the model.

        The variance is on the scale of x, without its offset, over all cells of the observed rows
        and columns. Parts that overlap share in proportion to their own variances.

        Returns
        -------
        pandas.DataFrame
            Indexed by part: ``mean``, which sums to 1, and the central interval of probability
            ``prob``, ``lower`` to ``upper``, from up to 1,000 draws. The parts are those that the
            model has of ``row features``, ``col features``, ``feature interactions``,
            ``cell features``, each ``row group: <name>`` and ``col group: <name>``,
            ``row effects``, ``col effects``, ``row features x col effects`` (each column's own
            response to the rows' features), ``row effects x col features``, ``own interactions``
            and ``noise``.

        Notes
        -----
        The noise of counts and of binomial values has no exact variance on the scale of x, so its
        share is an approximation. Own effects' interactions that are too weak to tell from noise
        could be either, so they lower their part's ``lower``, and raise the noise's ``upper``.
        """
        self._require_whole_model("variance_explained")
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

        Returns
        -------
        pandas.DataFrame
            By id, nearest first: ``id``, ``neighbour``, and ``similarity``, the correlation of the
            two profiles, or 0 if one is flat. An id has fewer than k lines if there are fewer
            other ids.

        Notes
        -----
        The means are over up to 500 draws. A profile of more than 200 cells is approximated by
        its part in 200 directions.
        """
        features = (row_features, col_features)[side_index_of(side)]
        return similar.similar(self._fit.predictor(), ids, side, k, features)

    def _require_whole_model(self, method: str) -> None:
        if self._fit.user_offset is not None:
            raise ValueError(
                f"{method} needs the whole model, but this one had an offset or a likelihood of "
                "your own in PyMC. Work from the draws of sample_cells."
            )
