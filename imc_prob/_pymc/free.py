"""What NUTS needs of the free variables."""

from imc_prob._model.problem import Problem


def require_gradients(problem: Problem, user: str) -> None:
    """Refuse a prior that NUTS cannot sample."""
    for side in problem.sides:
        if side.n_features:
            side.prior.require_gradients(user)
