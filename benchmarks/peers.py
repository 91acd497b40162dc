"""Run one chain of myFM or Macau on one thread, each set up as it does best.

Both give the latent draws (draw, cell) of a few watched cells, their CPU seconds without the
time spent predicting, and the posterior mean of E(y) at all held-out cells.
"""

import contextlib
import io
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse, special

import imc_prob as ip
from benchmarks.measure import cpu_seconds

RANK = 10
_SCORE_EVERY = 5  # draws


@dataclass
class Task:
    """A data set in the form that the peers take: positions, and standardised features."""

    train: pd.DataFrame
    test: pd.DataFrame
    features: list[np.ndarray]
    watched: np.ndarray  # places in test
    one_bit: bool

    @classmethod
    def of(cls, data: ip.Data, test: pd.DataFrame, watched: np.ndarray, one_bit: bool) -> "Task":
        """Give the peers the same encoded features that we use."""
        both = pd.concat([data.to_frame(), test[["row", "col", "value"]]], ignore_index=True)
        encoded, features = ip.feature_table(data, both), []
        for side in ("row", "col"):
            both[side] = pd.factorize(both[side], sort=True)[0]
            table = encoded.filter(regex=f"^{side}:").groupby(both[side]).first()
            is_category = table.columns.str.contains("=")
            standard = (table - table.mean()) / table.std(ddof=0)
            features.append(np.where(is_category, table, standard))
        return cls(both[: data.n_observed], both[data.n_observed :], features, watched, one_bit)

    def expected(self, latent: list[np.ndarray]) -> np.ndarray:
        """Average E(y) over latent draws."""
        return np.mean(special.ndtr(latent) if self.one_bit else latent, axis=0)


def myfm_chain(
    task: Task, tune: int, draws: int, seed: int
) -> tuple[np.ndarray, float, np.ndarray]:
    """Fit a Bayesian factorisation machine with relation blocks and grouped priors."""
    import myfm

    designs = [sparse.hstack([sparse.eye(len(f)), f], format="csr") for f in task.features]

    def blocks(lines: pd.DataFrame) -> list[object]:
        sides = zip(("row", "col"), designs, strict=True)
        return [myfm.RelationBlock(lines[side].to_numpy(), design) for side, design in sides]

    def latent(lines: pd.DataFrame, every: int) -> list[np.ndarray]:
        empty, relations = sparse.csr_matrix((len(lines), 0)), blocks(lines)
        return [each.predict_score(empty, relations) for each in model.predictor_.samples[::every]]

    kind = myfm.MyFMClassifier if task.one_bit else myfm.MyFMRegressor
    model = kind(rank=RANK, random_seed=seed)
    with contextlib.redirect_stderr(io.StringIO()):
        _, seconds = cpu_seconds(
            lambda: model.fit(
                None,
                task.train["value"].to_numpy(),
                X_rel=blocks(task.train),
                group_shapes=[size for features in task.features for size in features.shape],
                n_iter=tune + draws,
                n_kept_samples=draws,
                callback=lambda *_: (False, None),
            )
        )
    watched = np.array(latent(task.test.iloc[task.watched], 1))
    return watched, seconds, task.expected(latent(task.test, _SCORE_EVERY))


def macau_chain(
    task: Task, tune: int, draws: int, seed: int
) -> tuple[np.ndarray, float, np.ndarray]:
    """Fit Macau. It predicts in every sweep, so a second, untimed run scores all cells."""
    import smurff

    shape = tuple(len(features) for features in task.features)
    centre = 0 if task.one_bit else task.train["value"].mean()

    def matrix(lines: pd.DataFrame) -> sparse.coo_matrix:
        values = 2 * lines["value"] - 1 if task.one_bit else lines["value"] - centre
        return sparse.coo_matrix((values, (lines["row"], lines["col"])), shape=shape)

    def run(lines: pd.DataFrame, every: int) -> tuple[list[np.ndarray], float]:
        session = smurff.TrainSession(
            ["macau", "macau"],
            RANK,
            num_threads=1,
            burnin=tune,
            nsamples=draws,
            seed=seed,
            verbose=0,
        )
        noise = smurff.ProbitNoise() if task.one_bit else smurff.AdaptiveNoise()
        session.addTrainAndTest(matrix(task.train), matrix(lines), noise)
        for side, features in enumerate(task.features):
            session.addSideInfo(side, features, direct=True)
        seconds, found = cpu_seconds(session.init)[1], []
        for sweep in range(tune + draws):
            seconds += cpu_seconds(session.step)[1]
            if sweep >= tune and (sweep - tune) % every == 0:
                values = {tuple(p.coords): p.pred_1sample for p in session.getTestPredictions()}
                cells = zip(lines["row"], lines["col"], strict=True)
                found.append(centre + np.array([values[cell] for cell in cells]))
        return found, seconds

    watched, seconds = run(task.test.iloc[task.watched], 1)
    expected = task.expected(run(task.test, 2 * _SCORE_EVERY)[0])
    return np.array(watched), seconds, expected
