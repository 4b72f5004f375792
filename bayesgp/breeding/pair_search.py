"""The best pairs of parents, when a pair's usefulness is costly and a bound on it is not."""

from collections.abc import Callable

import numpy as np

from bayesgp import cores
from bayesgp.errors import InputError


def allowed_pairs(
    centred: np.ndarray, most: float | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Both parents of each pair that is not too closely related, and their relatedness."""
    related = centred @ centred.T
    size = np.sqrt(np.maximum(np.diag(related), 1e-30))
    related = np.clip(related / size / size[:, None], -1, 1)
    first, second = np.nonzero(np.triu(related <= (1 if most is None else most), 1))
    if not len(first):
        raise InputError(
            f"No two parents have a relatedness of {most:g} or less: the least is "
            f"{related.min():.3f}. Raise max_relatedness, or list more parents."
        )
    return first, second, related[first, second]


def choose(
    bound: np.ndarray,
    usefulness: Callable[[int], float],
    first: np.ndarray,
    second: np.ndarray,
    count: int,
    max_uses: int,
) -> list[int]:
    """The numbers of up to `count` pairs: the best whose parents are still free, again and again.

    Pair k has the parents `first[k]` and `second[k]`, and `usefulness(k)` is at most `bound[k]`.
    """
    waiting, uses = np.argsort(-bound), np.zeros(second.max() + 1, int)
    known: dict[int, float] = {}
    chosen: list[int] = []
    while len(chosen) < count and (known or len(waiting)):
        best = max(known, key=known.__getitem__, default=None)
        if best is None or (len(waiting) and bound[waiting[0]] > known[best]):
            batch, waiting = waiting[:8].tolist(), waiting[8:]
            known.update(zip(batch, cores.spread(usefulness, batch), strict=True))
            continue
        chosen.append(best)
        del known[best]
        both = np.array([first[best], second[best]])
        uses[both] += 1
        if max_uses in uses[both]:
            free = uses < max_uses
            waiting = waiting[free[first[waiting]] & free[second[waiting]]]
            known = {p: value for p, value in known.items() if free[first[p]] and free[second[p]]}
    return chosen
