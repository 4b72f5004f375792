"""How a fit divides the variance, before and after the data."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from bayesgp.terms.kind import GENETIC, Kind
from bayesgp.terms.term import Term

if TYPE_CHECKING:
    from bayesgp.inference.estimate import Reml
    from bayesgp.results.fit import Fit


@dataclass(frozen=True, eq=False)
class Split:
    """Draws × parts of shares that sum to one. `prior` is None if it cannot be drawn from."""

    kind: str
    parts: list[str]
    posterior: np.ndarray
    prior: np.ndarray | None

    @property
    def title(self) -> str:
        """What is divided."""
        return f"{self.kind.capitalize()} variance"


def terms_and_trait(result: Fit | Reml) -> tuple[Sequence[Term], str]:
    """A result's terms and the name of its trait. A fit knows both without building its model."""
    holder: Any = result if hasattr(result, "idata") else result.model
    return holder.terms, holder.trait


def terms_of(fit: Fit, kind: Kind) -> list[str]:
    """The names of a fit's additive or epistatic terms."""
    return [term.name for term in fit.terms if term.kind is kind]


def splits(fit: Fit) -> list[Split]:
    """The split of the total, then those of the additive and epistatic parts that have one."""
    terms = fit.labels("term")
    genetic: dict[str, list[str]] = {kind: terms_of(fit, kind) for kind in GENETIC}
    noise = [term.name for term in fit.terms if not term.genetic]
    groups = {"total": {k: v for k, v in genetic.items() if v} | {"non-genetic": noise}}
    groups |= {k: {term: [term] for term in v} for k, v in genetic.items() if len(v) > 1}

    def divide(parts: dict[str, list[str]], group: str) -> np.ndarray:
        members = np.array([np.isin(terms, names) for names in parts.values()])
        sums = fit.draws("share", group) @ members.T
        return sums / np.maximum(sums.sum(axis=1, keepdims=True), np.finfo(float).tiny)

    drawn = "prior" in fit.idata
    return [
        Split(kind, [*parts], divide(parts, "posterior"), divide(parts, "prior") if drawn else None)
        for kind, parts in groups.items()
    ]
