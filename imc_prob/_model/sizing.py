"""Today's default centres and prior sizes. Only new fits use them: a saved one has its numbers."""

import numpy as np

from imc_prob._compiled.scales import HALF_T_DF
from imc_prob._data import Entities, Records
from imc_prob._model.features import CellEffects, TableFeatures, masked, shifted
from imc_prob._model.sides import Pooling, Side, raw_features
from imc_prob._model.spec import Spec
from imc_prob.likelihoods._base import Outcome
from imc_prob.priors._base import Prior

_INTERCEPT_SD = 5.0  # in spreads of the response
_CONSTANT_SD = 0.25  # in magnitudes of a factor
_POOL_SHARE, _LIGHT_DF = 0.33, 30.0


def default_sides(
    spec: Spec, rows: Entities, cols: Entities, outcome: Outcome
) -> tuple[Side, Side]:
    """Size both sides' priors, so that u . v is about as large as the spread at any rank."""
    entities, has_constant, spread = (rows, cols), outcome.has_intercept, outcome.spread
    groups = [_group(spec, *each) for each in zip(entities, spec.priors, strict=True)]
    fixed = [each.prior.fixed_scale if each.names else None for each in groups]
    reach = [_reach(each) for each in groups]
    row_size, col_size = (scale and scale * r for scale, r in zip(fixed, reach, strict=True))
    product = spread / np.sqrt(spec.rank)
    col_size = col_size or (product / row_size if row_size else 1.0)
    magnitudes = (row_size or product / col_size, col_size)
    # Bits and levels can be fitted perfectly by ever larger factors, which only a light tail stops.
    separable = outcome.likelihood.mean_link.noise_variance is not None
    # With no other effect, P c and Q / c fit alike, so one learned scale is enough.
    alone = not (has_constant or rows.bases or cols.bases)
    learns = (fixed[0] is None, fixed[1] is None and (fixed[0] is not None or not alone))

    def columns(components: float, bias: float) -> np.ndarray:
        return np.array([components] * spec.rank + [bias] * has_constant)

    def build(index: int) -> Side:
        group, magnitude, bases = groups[index], magnitudes[index], entities[index].bases
        has_own = spec.effects == "full" or not (group.names or bases)
        linear_reach = float(np.sqrt(group.mean_squares @ (1 / group.size) ** 2)) or 1.0
        return Side(
            entities=entities[index],
            features=group,
            rank=spec.rank,
            scale=columns(float(fixed[index] or magnitude / reach[index]), spread / linear_reach),
            learns_scale=columns(learns[index], True) & bool(group.names),
            constant_sd=columns(_CONSTANT_SD * magnitude, _INTERCEPT_SD * spread * (index == 0)),
            own_scale=columns(magnitude / 2 * has_own, spread / 2),
            magnitude=magnitude,
            centre=outcome.centre,
            pooling=Pooling(_POOL_SHARE, _LIGHT_DF if separable else HALF_T_DF),
            group_scale=np.tile(columns(magnitude / 2, spread / 2), (len(bases), 1)),
        )

    return build(0), build(1)


def default_cell_features(records: Records, spread: float, centred: bool) -> CellEffects | None:
    """Centre and size the features of single observations, if there are any."""
    if not (names := list(records.cell_feature_names)):
        return None
    values = records.at.columns["features"]
    # Sorted, so that the order of the user's lines does not change the rounding.
    centre = np.array([np.sort(column).mean() for column in values.T]) * centred
    squares = np.array([np.sort((a - centre[k]) ** 2).mean() for k, a in enumerate(values.T)])
    varies = np.sqrt(squares) > 1e-13 * np.abs(centre)
    size = np.where(varies & records.cell_is_numeric, np.sqrt(squares), 1.0)
    reach = float(np.sqrt(np.sum(varies * squares / size**2))) or 1.0
    return CellEffects(names, centre, size, varies, spread / reach)


def _group(spec: Spec, entities: Entities, prior: Prior) -> TableFeatures:
    """Centre and measure the features of the observed rows or columns."""
    n, has_constant = len(entities.ids), spec.effects != "none"
    is_identity = entities.features is None and not (entities.bases or has_constant)
    names = [str(each) for each in entities.ids] if is_identity else list(entities.feature_names)
    raw = raw_features(entities, is_identity)
    numeric = np.zeros(n, dtype=bool) if is_identity else entities.is_numeric
    centre = np.where(numeric & has_constant, np.asarray(raw.mean(axis=0)).ravel(), 0.0)
    values = shifted(raw, centre)
    entries = np.where(numeric, n, np.maximum((values != 0).sum(axis=0), 1))
    with np.errstate(over="ignore"):
        size = np.sqrt((values * values).sum(axis=0) / entries)
    flat = size <= 1e-13 * np.abs(centre)  # constant, but for rounding
    extreme = ~flat & ~((size > 1e-100) & (size < 1e100))
    if extreme.any():
        name = names[int(np.argmax(extreme))]
        raise ValueError(f"The feature {name!r} is beyond 1e-100 to 1e100 in size: rescale it.")
    size, varies = np.where(flat, 1.0, size), ~(flat & numeric)
    values = masked(values, varies)
    return TableFeatures(
        names=names,
        is_identity=is_identity,
        centre=centre,
        size=size,
        mean_squares=(values * values).sum(axis=0) / n,
        varies=varies,
        prior=prior,
        constants=prior.default_constants(len(names)),
        unit=1 / size if prior.fixed_scale is None else np.ones(size.size),
    )


def _reach(group: TableFeatures) -> float:
    """Give the size of a'p when the entries of p have the group's prior with scale 1."""
    everything = float(group.mean_squares @ group.size**-2.0) or 1.0
    square = float(group.mean_squares @ group.unit**2) * group.prior.mean_square(everything)
    return float(np.sqrt(square)) or 1.0
