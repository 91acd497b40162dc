"""What makes two problems different, for the sake of their random numbers."""

import hashlib
import json

import numpy as np

from imc_prob._model.problem import Problem


def identity(problem: Problem) -> str:
    """Hash the model and the data, but not the order of lines, the names or the units.

    Of the numbers, only their rises and falls count, since those are the same in any units.
    """
    spec = json.loads(json.dumps(problem.spec.to_json(), default=float), parse_int=float)
    digest = hashlib.sha256(json.dumps(spec, sort_keys=True).encode())
    outcome = problem.outcome
    parts = [outcome.at.rows, outcome.at.cols]
    for values in (outcome.y, *(each for _, each in sorted(outcome.at.columns.items()))):
        if (steps := np.sign(np.diff(values, axis=0))).any():
            parts.append(steps)
    for side in problem.records.sides:
        if side.features is not None:
            parts.append((side.features[1:] > side.features[:-1]).sum(axis=0))
        parts += [(each.values[1:] > each.values[:-1]).sum(axis=0) for each in side.bases]
    for part in parts:
        digest.update(np.asarray(part, dtype="<i4").tobytes())
    return digest.hexdigest()
