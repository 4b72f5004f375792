"""Weights on named things, such as traits or subgenomes, as people type them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from bayesgp.errors import InputError, some, unknown
from bayesgp.io.names import find_name, split_names

type Weights = str | Sequence[float] | Mapping[str, float]


def read_weights(given: Weights, names: Sequence[str], kind: str) -> dict[str, float]:
    """The weight of each of `names`, which are of a `kind` such as "trait".

    `given` is "0,0,1", "D=1", a list or a mapping. A name that is left out has weight zero.
    """
    entries: Any = split_names(given) if isinstance(given, str) else given
    if isinstance(given, str) and "=" in given:
        pairs = [entry.rpartition("=")[::2] for entry in entries]
    elif isinstance(entries, Mapping | pd.Series):
        pairs = list(entries.items())
    elif np.size(entries) == len(names):
        pairs = list(zip(names, np.ravel(entries).tolist(), strict=True))
    else:
        raise InputError(
            f"There are {len(names)} {kind}s ({some(names, 12)}), but {np.size(entries)} weights. "
            f"Give one for each in that order, or name them, as in {names[-1]}=1."
        )
    weights: dict[str, float] = {}
    for name, weight in pairs:
        if (found := find_name(name, names)) is None:
            raise unknown(kind, name, names)
        if found in weights:
            raise InputError(f"The {kind} {found} has two weights. Give it one.")
        weights[found] = float(pd.to_numeric(str(weight).replace("−", "-"), errors="coerce"))
        if not np.isfinite(weights[found]):
            raise InputError(f"The weight of {found} must be a number, not {weight!r}.")
    if not any(weights.values()):
        raise InputError(f"Every {kind}'s weight is zero. Give at least one another weight.")
    return {name: weights.get(name, 0.0) for name in names}


def direction(lower_is_better: bool, *weights: Mapping[str, float] | None) -> int:
    """-1 if `lower_is_better`, else 1. A negative one among `weights` says so already, and with
    both the ranking would be turned round twice, so that is refused."""
    negative = [f"{name}={w:g}" for own in weights for name, w in (own or {}).items() if w < 0]
    if lower_is_better and negative:
        raise InputError(
            f"A negative weight ({some(negative)}) already says that less is better, and "
            "--lower-is-better would reverse it again. Leave that option out, and give a negative "
            "weight to everything that should be low."
        )
    return -1 if lower_is_better else 1


def formula(weights: Mapping[str, float]) -> str:
    """The sum with these `weights`, as one would write it."""
    parts = (name if w == 1 else f"{w:.4g} × {name}" for name, w in weights.items() if w)
    return " + ".join(parts).replace("+ -", "- ")
