"""The result of `IMC.fit_map`."""

from collections.abc import Mapping
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from imc_prob._results.predict.prediction import point_values
from imc_prob._results.saving import Result
from imc_prob._support.types import Array, Table

_FORMS = ("l0", "l1", "ridge")


class PointEstimate(Result):
    """A minimum of the negative log-likelihood plus penalties, from `IMC.fit_map`.

    The problem is not convex, so this is the lowest local minimum that the solver found.
    """

    @property
    def P(self) -> Array:
        """The rows' coefficients (r1, rank), in the raw units of ``data.row_feature_names``."""
        return self._fit.problem.rows.coefficients(self._fit.draws)[0].copy()

    @property
    def Q(self) -> Array:
        """The columns' coefficients (rank, r2), in the raw units of ``data.col_feature_names``."""
        return self._fit.problem.cols.coefficients(self._fit.draws)[0].T.copy()

    @property
    def objective(self) -> float:
        """The negative log-likelihood, with all its constants, plus the penalties."""
        return float(self._fit.report["history"][-1])

    @property
    def history(self) -> Array:
        """The objective as it fell in the winning run, ending at `objective`.

        It starts again where ``x_max`` or rounding moved the fit.
        """
        return np.array(self._fit.report["history"])

    @property
    def converged(self) -> bool:
        """Whether the objective had stopped falling, as only that of an old file may not have."""
        return bool(self._fit.report["converged"])

    @property
    def penalty(self) -> tuple[float, float]:
        """The weights (lambda_P, lambda_Q) of the two penalties.

        An l1 or ridge weight that was chosen from the data applies to the coefficients of features
        scaled to size 1.
        """
        first, second = self._fit.report["penalty"]
        return first, second

    @property
    def is_estimator_4(self) -> bool:
        """Whether the objective is that of estimator (4).

        It is for ``effects="none"``, spike-and-slab priors and a likelihood with nothing to learn.
        """
        return bool(self._fit.report["is_estimator_4"])

    def predict(
        self, cells: Table, *, row_features: Any = None, col_features: Any = None
    ) -> pd.DataFrame:
        """Predict the expected value of some cells, as `Posterior.predict` with ``prob=None``.

        The table has, in the order of ``cells``, the two ids, ``mean``, ``cold_row`` and
        ``cold_col``. A cold id is predicted from its features, and the mean is taken over its
        unknown own effects.
        """
        found = self._fit.records.cells(cells, row_features, col_features, needs=["trials"])
        return point_values(self._fit.predictor(), found)

    def check(self) -> NoReturn:
        """Refuse, since the residuals of a minimum are smaller than the noise."""
        raise ValueError("This is a point estimate, but check() needs a posterior: use fit.")

    def _summary(self) -> tuple[str, Mapping[str, str], list[str]]:
        report, problem = self._fit.report, self._fit.problem
        fields = problem.spec.fields()
        fields["observed"] = f"{self.data.n_observed:,}"
        weights = zip("PQ", problem.sides, self.penalty, strict=True)
        forms = [
            f"{name}: {weight:.4g} ({_FORMS[side.prior.penalty_degree()]})"
            for name, side, weight in weights
        ]
        fields["penalty"] = f"{', '.join(forms)}; {report['penalty_rule']}"
        fields["non-zeros"] = ", ".join(
            f"{name}: {np.count_nonzero(each):,} of {each.size:,}"
            for name, each in (("P", self.P), ("Q", self.Q))
        )
        for parameter in problem.outcome.noise:
            if parameter.dim is None:
                value = float(self._fit.draws[parameter.name][0])
                fields[parameter.name] = f"{value:.4g} (estimated first, then held fixed)"
        if problem.cell_features:
            fields["cell features"] = "their coefficients were estimated first, then held fixed"
        limits = [f"{name}={report[name]:g}" for name in ("x_max", "q_max") if report[name]]
        if limits:
            fields["limits"] = ", ".join(limits) + ", rounded to the grid" * bool(report["rounded"])
        state = "converged" if self.converged else "not converged"
        fields["objective"] = f"{self.objective:,.2f} ({state})"
        notes = []
        if problem.spec.effects == "none" and not self.P[:, self.Q.any(axis=1)].any():
            notes.append("P Q is zero: at this penalty no feature is worth its price.")
        title = "PointEstimate: estimator (4)" if self.is_estimator_4 else "PointEstimate"
        return title, fields, notes
