"""Estimate the unknown scales, which the solver then holds fixed.

Minimising over a variance too would drive it, and the objective, down without limit.
"""

import numpy as np
from numpy.random import Generator

from imc_prob._gibbs.chain import Chain
from imc_prob._model.parameters import State
from imc_prob._model.problem import Problem

_WARM_UP, _DRAWS = 100, 50


def needs_pilot(problem: Problem) -> bool:
    """Whether the objective has a noise parameter or an added effect's sd that is not given."""
    return bool(problem.outcome.noise or problem.cell_features) or problem.spec.effects != "none"


def pilot(problem: Problem, rng: Generator) -> State:
    """Run one short Gibbs chain, and give its last coefficients with its mean scales."""
    chain = Chain(problem, rng)
    chain.start()
    for iteration in range(_WARM_UP):
        chain.warm_up(iteration)
    names = [each.name for each in problem.outcome.noise]
    names += [side.key(part) for side in problem.sides for part in ("scale", "own_sd")]
    names += [side.key("pools") for side in problem.sides]
    names += [side.key("group_sd") for side in problem.sides if side.groups]
    names += (
        [each.key for each in problem.cell_features.parameters] if problem.cell_features else []
    )
    draws = []
    for _ in range(_DRAWS):
        chain.sweep()
        state = chain.state()
        draws.append([state[name] for name in names])
    # The median, because a dispersion or a number of degrees of freedom may have no mean.
    columns = zip(names, zip(*draws, strict=True), strict=True)
    return state | {name: np.median(values, axis=0) for name, values in columns}


def known_scales(problem: Problem) -> State:
    """Give the scales of a problem that needs no pilot, and no coefficients."""
    state = dict(problem.outcome.fixed)
    for side in problem.sides:
        state[side.key("scale")] = side.scale.copy()
        state[side.key("own_sd")] = np.empty(0)
    return state
