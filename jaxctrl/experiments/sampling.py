"""Going on by sampling, where the gradient is zero or misleads.

This is the separable natural evolution strategy of Schaul, Glasmachers and Schmidhuber, "High
dimensions and heavy tails for natural evolution strategies", 2011. Its work for each sample grows
only in proportion to the number of dimensions.
"""

from collections.abc import Callable, Iterator

import numpy as np
from jaxtyping import Bool

from .box import Box
from .descent import Trials

_POPULATION = 64
# The first look around tries distances between these, in the unit box.
_NEAREST, _FARTHEST = 1e-3, 0.3
# A gain by this share of the cost shows that the descent has stopped short, or is still progress.
_NOTABLE = 1e-3
_PATIENCE = 15


def sampling(
    evaluate: Callable[[np.ndarray], Trials],
    box: Box,
    best: Trials,
    is_unmoved: Bool[np.ndarray, " numbers"],
    generations: int,
) -> Iterator[Trials]:
    """The trials of each generation. There are none unless a look around `best` finds better.

    Args:
        is_unmoved: The numbers that the descent has left as they were, for want of a gradient.
    """
    generator, (centre,) = np.random.default_rng(0), best.points
    widths = np.geomspace(_NEAREST, _FARTHEST, _POPULATION)[:, None] * np.ones_like(centre)
    if is_unmoved.any():
        widths[::2] *= is_unmoved  # Moving the others too would hide what these can gain.
    trials = evaluate(
        box.clipped(centre + box.widths * widths * generator.normal(size=widths.shape))
    )
    if not generations or not _is_notably_better(
        trials.best(1), best, _NOTABLE / len(centre) ** 0.5
    ):
        return
    yield trials

    best = trials.best(1)
    spread = widths[np.lexsort(trials.scores.T)[0]].max()
    centre, spreads = best.points[0], np.where(is_unmoved, max(spread, 0.1), spread)
    ranks = np.arange(1, _POPULATION + 1)
    weights = np.maximum(np.log(_POPULATION / 2 + 1) - np.log(ranks), 0)
    weights = weights / weights.sum() - 1 / _POPULATION
    rate, waited = (3 + np.log(len(centre))) / (5 * np.sqrt(len(centre))), 0
    for _ in range(generations - 1):
        draws = generator.normal(size=(_POPULATION // 2, len(centre)))
        draws = np.vstack([draws, -draws])
        yield (trials := evaluate(box.clipped(centre + box.widths * spreads * draws)))
        draws = draws[np.lexsort(trials.scores.T)]
        centre = box.clipped(centre + box.widths * spreads * (weights @ draws))
        spreads = np.minimum(spreads * np.exp(rate * weights @ (draws**2 - 1)), _FARTHEST)
        if _is_notably_better(trials.best(1), best, _NOTABLE):
            best, waited = trials.best(1), 0
        elif (waited := waited + 1) == _PATIENCE:
            return


def _is_notably_better(new: Trials, old: Trials, share: float) -> bool:
    if new.excess[0] != old.excess[0]:
        return bool(new.excess[0] < old.excess[0])
    return bool(new.costs[0] < old.costs[0] - share * abs(old.costs[0]))
