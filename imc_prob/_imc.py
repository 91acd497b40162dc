"""The front door: a model, and the ways to fit it."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from imc_prob._data import Data
from imc_prob._data.data import with_gaps
from imc_prob._map.solve import fit_map
from imc_prob._model.draws import Draws
from imc_prob._model.problem import Problem
from imc_prob._model.spec import Spec, as_prior_pair
from imc_prob._results import fitting
from imc_prob._results.check.diagnostics import NotConvergedError
from imc_prob._results.choice import with_enough_rank, with_likelihood
from imc_prob._results.fit import Fit
from imc_prob._results.point_estimate import PointEstimate
from imc_prob._results.posterior import Posterior
from imc_prob._results.saving import load_fit
from imc_prob._runs.run import Plan
from imc_prob._runs.sampling import Resources
from imc_prob._storage.netcdf import FilePath
from imc_prob._support.checks import check_choice, check_count, check_positive, check_probability
from imc_prob._support.display import Summarised
from imc_prob._support.seeds import as_entropy
from imc_prob._support.types import Seed
from imc_prob.likelihoods._base import Likelihood, Support, as_likelihood
from imc_prob.priors._base import Prior

if TYPE_CHECKING:
    import pymc as pm

_NOMINAL_RANK = 10  # stands for rank=None until the data have chosen, and in prior draws
_QUIETLY = Resources(cores=1, executor=None, progressbar=False)


@dataclass(frozen=True, repr=False)
class IMC(Summarised):
    """Inductive matrix completion: noisy cells of ``X = A P Q B``, with A and B known features.

    In full, with a_i and b_j the features of row i and column j::

        x_ij = offset_ij + mu + alpha_i + beta_j + u_i . v_j
        u_i = P' a_i + e_i        alpha_i = a_i . w + noise_i        (v_j and beta_j alike, with Q)

    Parameters
    ----------
    rank : int, optional
        The most components, up to 200. Those that the data do not need shrink away. By default
        short runs try 7, 15, 31 and so on, until some are to spare.
    likelihood : str, object of `imc_prob.likelihoods`, or a dict of those by column id
        The law of an observation given x. ``"auto"`` follows the values' support and shape, as
        do the columns that a dict leaves out. Printing a fit shows the choice.
    prior : str, object of `imc_prob.priors`, or a pair
        The prior on the entries of P (r1 x rank) and Q (rank x r2).
    effects : {"full", "bias", "none"}
        ``"none"`` is ``a_i' P Q b_j`` alone. ``"bias"`` centres the features and adds mu, alpha,
        beta and a constant feature. ``"full"`` also adds e_i and its twin for columns.
    """

    rank: int | None = None
    _: KW_ONLY
    likelihood: str | Likelihood | Mapping[Any, str | Likelihood] = "auto"
    prior: str | Prior | tuple[str | Prior, str | Prior] = "spike_slab"
    effects: str = "full"

    def __post_init__(self) -> None:
        if isinstance(self.prior, list):
            object.__setattr__(self, "prior", tuple(self.prior))
        spec_of(self)  # checks the arguments

    def _summary(self) -> tuple[str, Mapping[str, str], list[str]]:
        rank = str(self.rank or "chosen from the data")
        return "IMC", spec_of(self).fields() | {"rank": rank}, []

    def fit(
        self,
        data: Data,
        *,
        draws: int | None = None,
        tune: int = 500,
        chains: int = 4,
        thin: int | None = None,
        cores: int | None = None,
        sampler: str = "gibbs",
        target_accept: float | None = None,
        random_seed: Seed = 0,
        progressbar: bool = True,
        memory_gb: float = 1.0,
        executor: Any = None,
        checkpoint: FilePath | None = None,
        store: FilePath | None = None,
        compute_convergence_checks: bool = True,
    ) -> Posterior:
        """Sample the posterior.

        Ctrl-C stops the Gibbs sampler and returns the draws so far, marked `Posterior.partial`.

        Parameters
        ----------
        data : Data
        draws : int, optional
            The draws kept of each chain. By default the Gibbs sampler goes on until there are
            1,000 in all and they pass `Posterior.diagnose`; NUTS takes 1,000 for each chain. If
            either ends without converging, the result refuses to predict, and says why.
        tune, chains : int
            The warm-up sweeps that are dropped, and the number of chains.
        thin : int, optional
            Sweeps for each draw. By default it is 1, and doubles as a chain passes about 1,000
            draws. With ``draws``, it doubles up to 16 while they fail `Posterior.diagnose`, but
            not with ``tune`` under 200 or under 1,000 draws in all, and only while ``thin`` times
            the observations is at most a million.
        cores : int, optional
            Chains run at once, on threads. By default as many as there are processors. The
            result keeps to this many threads when it predicts.
        sampler : {"gibbs", "nuts"}
            The compiled sampler, or PyMC's NUTS on `to_pymc`. Both are exact. ``thin``,
            ``memory_gb``, ``executor``, ``checkpoint`` and ``store`` belong to the first; the
            second runs its chains one after another.
        target_accept : float, optional
            The acceptance rate that NUTS tunes its step size to: 0.9 by default. Raise it if
            there are divergences.
        random_seed : int, numpy.random.Generator or None
            The same seed gives the same draws, whatever ``cores`` and ``executor`` are.
        progressbar : bool
        memory_gb : float
            The budget for draws in memory. Beyond it they lie in temporary files, or in ``store``.
        executor : concurrent.futures.Executor or dask.distributed.Client, optional
            Runs the chains in place of local threads.
        checkpoint : path, optional
            A file that is rewritten as sampling goes on. If it exists, sampling resumes from it,
            given the same whole-number ``random_seed``.
        store : path, optional
            A new or empty folder, to which the draws go as they are made, and from which the
            result reads them. It resumes as a checkpoint does, and `load` opens it. If it cannot
            be written, the fit stops with an ``OSError``. Not with ``checkpoint``.
        compute_convergence_checks : bool
            Run `Posterior.diagnose`, and give a `ConvergenceWarning` if it fails.
        """
        check_count("draws", 1 if draws is None else draws)
        check_count("tune", tune, 0)
        check_count("chains", chains)
        check_count("thin", 1 if thin is None else thin)
        check_positive("memory_gb", memory_gb)
        check_choice("sampler", sampler, ["gibbs", "nuts"])
        if target_accept is not None:
            check_probability("target_accept", target_accept)
            if sampler != "nuts":
                raise ValueError('target_accept needs sampler="nuts".')
        resources, seed = Resources(cores, executor, progressbar), as_entropy(random_seed)
        problem = Problem.build(spec_of(self), with_gaps(data))  # trial fits wait for all checks
        draws, thin = draws and int(draws), thin and int(thin)
        plan = Plan(seed, int(chains), int(tune), draws, thin, float(memory_gb))
        if sampler == "gibbs":
            fit = fitting.by_gibbs(problem, plan, resources, checkpoint, store)
        elif any(each is not None for each in (thin, executor, checkpoint, store)):
            raise ValueError('thin, executor, checkpoint and store need sampler="gibbs".')
        else:
            fit = fitting.by_nuts(problem, plan, resources, target_accept)
        if compute_convergence_checks:
            fit.warn_unless_converged()
        return Posterior(fit)

    def fit_map(
        self,
        data: Data,
        *,
        penalty: str | float | tuple[float, float] = "auto",
        x_max: float | None = None,
        q_max: float | None = None,
        round_to_grid: bool = False,
        grid_bits: int | None = None,
        restarts: int | None = None,
        random_seed: Seed = 0,
    ) -> PointEstimate:
        """Minimise ``-ln p(Y | X) + lambda_P pen(P) + lambda_Q pen(Q)``.

        pen counts the non-zeros under a spike-and-slab prior, sums their sizes under a Laplace
        prior and sums their squares under a normal one. With ``effects="none"``, spike-and-slab
        priors and a known noise scale this is the paper's estimator (4). Otherwise a short Gibbs
        chain first estimates the unknown scales, which are then held fixed, and the added effects'
        ridge terms join the objective. The minimum found may be a local one.

        Parameters
        ----------
        data : Data
        penalty : {"auto", "ebic", "cv", "paper", "direct"}, float or (float, float)
            A number is lambda: the price of a non-zero, 1 / b or 1 / (2 sd^2). ``"auto"`` is a
            unit-free rule, ``"ebic"`` the extended BIC and ``"cv"`` five-fold cross-validation.
            ``"paper"`` and ``"direct"`` are those of `error_bound`, and need both limits below.
        x_max : float, optional
            Keep ``|x - offset| <= x_max`` in every cell of the listed matrix, observed or not.
            Under Poisson's identity link the lower limit is ``x_min``.
        q_max : float, optional
            Keep ``|P| <= 1`` and ``|Q| <= q_max`` in every entry.
        round_to_grid : bool
            Round the non-zeros to the paper's grid. Needs both limits and ``effects="none"``.
        grid_bits : int, optional
            Round to ``2**grid_bits`` levels in place of the paper's very fine grid. That lowers
            the ``"direct"`` penalty, and `compare_to_bound`'s ``divergence_bound`` with it.
        restarts : int, optional
            The number of starting points. By default 1 to 10, and more for less data.
        random_seed : int, numpy.random.Generator or None
        """
        problem, state, report = fit_map(
            with_likelihood(spec_of(self), data),
            data,
            lambda problem, seed: with_enough_rank(problem, seed, _QUIETLY),
            penalty=penalty,
            x_max=x_max,
            q_max=q_max,
            round_to_grid=round_to_grid,
            grid_bits=grid_bits,
            restarts=restarts,
            random_seed=random_seed,
        )
        if not report["converged"]:
            raise NotConvergedError(
                "fit_map's objective had not settled when its sweeps ran out. The data may not "
                "pin an estimate down: raise penalty=, lower the rank, or use fit."
            )
        draws = Draws((1, 1), {name: np.asarray(value)[None] for name, value in state.items()})
        return PointEstimate(Fit(problem, draws, "map", seed=0, report=report))

    def sample_prior(self, data: Data, *, draws: int = 500, random_seed: Seed = 0) -> Posterior:
        """Draw from the prior, as one chain that predicts and plots as a fit does.

        The data give the ids, the features and the units of the default priors. Without a rank,
        there are 10 components.
        """
        check_count("draws", draws)
        return Posterior(fitting.from_prior(_problem(self, data), draws, as_entropy(random_seed)))

    def to_pymc(self, data: Data, *, offset: Any = None) -> "pm.Model":
        """Add this model to the enclosing PyMC model, or build a new one.

        ``pm.sample()`` gives its variables to `GibbsStep`, and any of yours to NUTS. The observed
        variable is ``y``, in the order of `Data.to_frame`. `pymc_cells` sets other cells.

        Parameters
        ----------
        data : Data
        offset : PyMC expression or array, shape (n_observed,), optional
            Added to x, on top of the data's own offset. It may involve your random variables.
        """
        problem = with_enough_rank(_problem(self, data, shares_x=offset is not None), 0, _QUIETLY)
        from imc_prob._pymc.build import add_model

        return add_model(problem, offset)

    def latent(self, data: Data, *, random_seed: Seed = 0) -> Any:
        """Add x alone to the enclosing PyMC model, for a likelihood of your own and for NUTS.

        `likelihood` only sizes the priors and finds the initial values, so choose the one nearest
        to yours. NUTS cannot sample a point mass, so the default prior gets ``spike_ratio=0.05``,
        an approximation. Any other spike-and-slab prior needs a ``spike_ratio`` above 0.
        ``random_seed`` seeds the short Gibbs run that finds the initial values.

        Returns
        -------
        tensor, shape (n_observed,)
            In the order of `Data.to_frame`, with the data's offset.
        """
        return self._add_latent(data, random_seed, as_factors=False)

    def factors(self, data: Data, *, random_seed: Seed = 0) -> tuple[Any, Any]:
        """Do as `latent`, but give the factors of ``x = u @ v.T``, for other matrices to share.

        Returns
        -------
        u, v : tensors with dims (row, factor) and (col, factor)
            For the ids with observations, in the order of the PyMC model's ``coords``. Unless
            ``effects="none"``, two factors follow the components: ``[mu + alpha, 1]`` in u and
            ``[1, beta]`` in v.
        """
        return self._add_latent(data, random_seed, as_factors=True)

    def _add_latent(self, data: Data, random_seed: Seed, *, as_factors: bool) -> Any:
        problem, seed = _problem(self, data, shares_x=True), as_entropy(random_seed)
        if as_factors and {"offset", "features"} & set(problem.records.at.columns):
            raise ValueError("u @ v.T has no place for an offset or cell_features: use latent().")
        from imc_prob._pymc.build import add_latent, require_gradients, with_wide_spike

        problem = with_wide_spike(problem)
        require_gradients(problem, "factors()" if as_factors else "latent()")
        problem, rng = with_enough_rank(problem, 0, _QUIETLY), np.random.default_rng(seed)
        return add_latent(problem, rng, as_factors=as_factors)

    def from_pymc(
        self,
        idata: Any,
        data: Data,
        *,
        offset: Any = None,
        name: str | None = None,
        random_seed: Seed = 0,
        compute_convergence_checks: bool = True,
    ) -> Posterior:
        """Turn PyMC's draws of `to_pymc`, `latent` or `factors` into a `Posterior`.

        If `to_pymc` had an offset, ``predict``, ``sample_cells`` and ``log_predictive`` require
        its draws at their cells, as ``offset=``. After `latent`, only x can be predicted.

        Parameters
        ----------
        idata : InferenceData or DataTree
            What ``pm.sample`` returned.
        data : Data
            The same as before.
        offset : array or DataArray, shape (chain, draw, n_observed), optional
            Draws of the offset that `to_pymc` was given, in the same order. LOO needs them.
        name : str, optional
            The nested PyMC model's name, if this model is in several.
        random_seed : int, numpy.random.Generator or None
            The default seed of the posterior's methods.
        compute_convergence_checks : bool
            As in `fit` with ``draws``. Variational draws never count as converged.
        """
        fit = fitting.from_pymc(_problem(self, data), idata, offset, name, as_entropy(random_seed))
        if compute_convergence_checks:
            fit.warn_unless_converged()
        return Posterior(fit)


def load(path: FilePath) -> Posterior | PointEstimate:
    """Open a file written by `Posterior.save`, `PointEstimate.save` or a checkpoint, or a store.

    The file holds no code, and needs neither the original data nor the same PyMC. A store's
    draws stay in its folder, so keep it for as long as the result is in use. A file that is
    truncated, damaged, not a saved fit or from a newer release raises a ``ValueError``.
    """
    fit = load_fit(path)
    return PointEstimate(fit) if fit.is_point else Posterior(fit)


def _problem(model: IMC, data: Data, *, shares_x: bool = False) -> Problem:
    """Resolve a model. If the user's own PyMC code meets x, its scale must not be a surprise."""
    given = spec_of(model)
    spec = with_likelihood(given, data)
    if shares_x and given.likelihood.is_open and spec.likelihood.support is not Support.REAL:
        raise ValueError(
            f'For these values "auto" chooses {spec.likelihood.code}, under which x is not in '
            "their units. Your own terms depend on that, so name the likelihood: that one, or "
            '"gaussian" for an x in the units of the values.'
        )
    return Problem.build(spec, with_gaps(data))


def spec_of(model: IMC) -> Spec:
    likelihood, pair = as_likelihood(model.likelihood), as_prior_pair(model.prior)
    rank = _NOMINAL_RANK if model.rank is None else model.rank
    return Spec(rank, likelihood, pair, model.effects, model.rank is None, likelihood.is_open)
