"""The result of `IMC.fit_map`."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from imc_prob._data import Data
from imc_prob._design import Side
from imc_prob._display import Summarised
from imc_prob._problem import Problem, State
from imc_prob._results.latent import Latent
from imc_prob._results.netcdf import FilePath
from imc_prob._results.saving import save_fit
from imc_prob._types import Array, Matrix, Table

_FORMS = {"spike_slab": "l0", "laplace": "l1", "normal": "ridge"}


class PointEstimate(Summarised):
    """A minimum of the negative log-likelihood plus penalties, from `IMC.fit_map`.

    The problem is not convex, so this is the lowest local minimum that the solver found.
    """

    def __init__(
        self, data: Data, problem: Problem, draws: State, report: Mapping[str, Any]
    ) -> None:
        self._data, self._problem, self._draws, self._report = data, problem, draws, dict(report)

    @property
    def data(self) -> Data:
        """The data that were fitted."""
        return self._data

    @property
    def P(self) -> Array:
        """The rows' coefficients (r1, rank), in the raw units of ``data.row_feature_names``."""
        return self._coefficients(self._problem.rows)

    @property
    def Q(self) -> Array:
        """The columns' coefficients (rank, r2), in the raw units of ``data.col_feature_names``."""
        return self._coefficients(self._problem.cols).T

    @property
    def objective(self) -> float:
        """The negative log-likelihood, with all its constants, plus the penalties."""
        return float(self._report["history"][-1])

    @property
    def history(self) -> Array:
        """The objective as it fell in the winning run, ending at `objective`.

        It starts again where ``x_max`` or rounding moved the fit.
        """
        return np.array(self._report["history"])

    @property
    def converged(self) -> bool:
        """Whether the objective had stopped falling. That does not make the minimum global."""
        return bool(self._report["converged"])

    @property
    def penalty(self) -> tuple[float, float]:
        """The weights (lambda_P, lambda_Q) of the two penalties.

        An l1 or ridge weight that was chosen from the data applies to the coefficients of features
        scaled to size 1.
        """
        first, second = self._report["penalty"]
        return first, second

    @property
    def is_estimator_4(self) -> bool:
        """Whether the objective is that of estimator (4).

        It is for ``effects="none"``, spike-and-slab priors and a likelihood with nothing to learn.
        """
        return bool(self._report["is_estimator_4"])

    def predict(
        self,
        cells: Table,
        *,
        row_features: Table | Matrix | None = None,
        col_features: Table | Matrix | None = None,
    ) -> pd.DataFrame:
        """Predict the expected value of some cells.

        Parameters
        ----------
        cells : DataFrame
            The two id columns, and the offset's if the data has one.
        row_features, col_features : DataFrame, array or sparse matrix, optional
            Features of ids that the data did not list.

        Returns
        -------
        pandas.DataFrame
            In the order of ``cells``: the two ids, ``mean``, and ``cold_row`` and ``cold_col``,
            which mark ids without observations. Those are predicted from their features alone.
        """
        found = self._data._cells(cells, row_features, col_features)
        mean = np.empty(len(found))
        for index, x, params in self._latent().blocks(found, cold_noise=False):
            mean[index] = self._problem.likelihood.mean(x, params)[:, 0]
        cold_row, cold_col = (side.position[side.index] < 0 for side in (found.rows, found.cols))
        added = {"mean": mean, "cold_row": cold_row, "cold_col": cold_col}
        return pd.concat([found.frame, pd.DataFrame(added, index=found.frame.index)], axis=1)

    def _latent(self) -> Latent:
        return Latent(self._problem, self._draws, 0)

    def _coefficients(self, side: Side) -> Array:
        return np.array(self._draws[f"{side.name}_coef"][0, 0, : side.n_features, : side.rank])

    def save(self, path: FilePath) -> None:
        """Write the model, data and estimate to one netCDF file, for `load`.

        A failed save leaves an existing file as it was.
        """
        details = {"kind": "point_estimate", "report": self._report}
        save_fit(path, self._data, self._problem.spec, self._draws, details)

    def _summary(self) -> tuple[str, Mapping[str, str], list[str]]:
        report, problem = self._report, self._problem
        fields = problem.spec.fields()
        fields["observed"] = f"{self._data.n_observed:,}"
        weights = zip("PQ", problem.sides, self.penalty, strict=True)
        forms = [
            f"{name}: {weight:.4g} ({_FORMS[side.prior.name]})" for name, side, weight in weights
        ]
        fields["penalty"] = f"{', '.join(forms)}; {report['penalty_rule']}"
        fields["non-zeros"] = ", ".join(
            f"{name}: {np.count_nonzero(each):,} of {each.size:,}"
            for name, each in (("P", self.P), ("Q", self.Q))
        )
        for parameter in problem.likelihood.learned_parameters(problem.response):
            if parameter.dim is None:
                value = float(self._draws[parameter.name][0, 0])
                fields[parameter.name] = f"{value:.4g} (estimated first, then held fixed)"
        limits = [f"{name}={report[name]:g}" for name in ("x_max", "q_max") if report[name]]
        if limits:
            fields["limits"] = ", ".join(limits + ["rounded to the grid"] * report["rounded"])
        state = "converged" if self.converged else "not converged"
        fields["objective"] = f"{self.objective:,.2f} ({state})"
        notes = []
        if problem.spec.effects == "none" and not self.P[:, self.Q.any(axis=1)].any():
            notes.append("P Q is zero: at this penalty no feature is worth its price.")
        return "PointEstimate" + ": estimator (4)" * self.is_estimator_4, fields, notes
