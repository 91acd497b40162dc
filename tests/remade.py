"""Posteriors that no fit gives: with draws set by hand, or as part of a user's model."""

from dataclasses import replace

import imc_prob as ip
from imc_prob._model.draws import Draws
from imc_prob._results.embedding import Embedding, offset_draws
from imc_prob._results.fit import fit_of


def chains_of(post):
    """Copy the arrays (chain, draw, ...)."""
    draws = fit_of(post).draws
    return {name: draws.by_chain(name).astype(float) for name in draws}


def with_chains(post, arrays, **changes):
    return ip.Posterior(replace(fit_of(post), draws=Draws.of_chains(arrays), run=None, **changes))


def with_user_offset(post, offset):
    fit = fit_of(post)
    known = None if offset is None else offset_draws(offset, fit.draws.shape, len(fit.records))
    return ip.Posterior(replace(fit, embedding=Embedding(fit.records, True, known)))


def without_likelihood(post):
    fit = fit_of(post)
    return ip.Posterior(replace(fit, embedding=Embedding(fit.records, False)))
