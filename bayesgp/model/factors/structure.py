"""A factor structure among columns, which are environments or traits.

A stratum is a kind of thing that records share: lines, cells or plots. Its value in column j is

    u_j = Σ_k λ_jk Σ_l f_kl + Σ_l d_jl,      f_kl ~ N(0, h_kl K_l),      d_jl ~ N(0, ψ_jl K_l)

over its factors k and its sources l, such as the markers and what they miss. So a source has the
covariance G_l ⊗ K_l, with G_l = Λ diag(h_l) Λ' + diag(ψ_l). A record adds the fixed effects and its
column's residual. The units are those in which each column's records have a variance of about one.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from bayesgp.terms.term import Term

# Tukey's contaminated normal: a tenth have three times the SD. The mean variance is one.
TAIL_CHANCES, TAIL_VARIANCES = np.array([0.9, 0.1]), np.array([1, 9]) / 1.8


@dataclass(frozen=True)
class Pooled:
    """Logs of variances: each is N(level, `spread`²), and the level is N(`mean`, `sd`²). With
    some `doubt`, the spread is learnt too: its log has that SD."""

    mean: float
    sd: float
    spread: float
    doubt: float = 0

    def __str__(self) -> str:
        level = f"level ~ Normal({self.mean:g}, {self.sd:g})"
        if not self.doubt:
            return f"Normal(level, {self.spread:g}), {level}"
        return f"Normal(level, s), {level}, s ~ LogNormal(log {self.spread:g}, {self.doubt:g})"


@dataclass(frozen=True)
class Laws:
    """The numbers in the prior, which `model.factors.prior` explains."""

    size: tuple[float, float]
    scores: Pooled
    specific: Pooled
    residual: Pooled
    main_sd: float = 5.0
    relevance: tuple[float, float] = 0.0, 1.0  # a and b in the mean log, a - b log(covariates)
    relevance_sd: float = 2.0
    crowding: tuple[float, float] = 0.0, 0.0  # a size's mean log falls by these × K and × log K
    scale_sd: float = 0.0

    def size_among(self, factors: int) -> tuple[float, float]:
        """The mean and SD of the log size of each of so many `factors`."""
        return self.size[0] - float(np.dot(self.crowding, [factors, np.log(factors)])), self.size[1]

    def relevance_among(self, covariates: int) -> float:
        """The mean log b of each of so many `covariates`."""
        return self.relevance[0] - self.relevance[1] * float(np.log(max(covariates, 1)))


@dataclass(frozen=True, eq=False)
class Source:
    """One part of a stratum's values. `among` gives K for some places, and is None where they are
    independent. Without a `specific` part, ψ is zero. One that is `apart` is zero where the other
    kernels vary, so the sampler does not trade it against them. If an independent one is `heavy`
    in its tails, each place's h are all multiplied by one of `TAIL_VARIANCES`."""

    name: str
    among: Callable[[np.ndarray], np.ndarray] | None = None
    specific: bool = True
    apart: bool = False
    heavy: bool = False

    @classmethod
    def of(cls, term: Term) -> "Source":
        """That of a model's `term` among lines, scaled so that they have a variance of one."""
        if term.independent:
            return cls(term.name)
        return cls(term.name, lambda lines: term.kernel.block(lines) / term.scale)


@dataclass(frozen=True, eq=False)
class Stratum:
    """`place` is each record's among the `size` things of this kind, not all of which need have
    records. At most one source is independent. `covariates` is columns × covariates of the
    loadings, and with `main` the first factor is a main effect. Places may fall into a `group`
    each, if every column has a fixed effect for each group. A record may take a known `multiple` of
    its place's value, which must be the same for all the records of that place and column.

    A stratum with no `factors`, such as blocks, has one source and no place in two columns.
    """

    name: str
    place: np.ndarray
    size: int
    sources: tuple[Source, ...]
    factors: int
    covariates: np.ndarray
    main: bool = False
    group: np.ndarray | None = None
    multiple: np.ndarray | None = None

    @cached_property
    def recorded(self) -> np.ndarray:
        """The places that have records."""
        return np.unique(self.place)


@dataclass(frozen=True, eq=False)
class Structure:
    """Records with their `column`, known `weight` and fixed effects' `design`. The design holds a
    mean for each column, and the first stratum is that of the lines. Any further stratum with
    factors has one independent source, and its places lie within those of the earlier ones.

    If no effect is of two columns, each column may have what is `known`: its effects' places, and
    the cross-products of those and the records that a prior adds. They leave its mean flat.
    """

    values: np.ndarray
    column: np.ndarray
    weight: np.ndarray
    design: sparse.csr_array
    strata: tuple[Stratum, ...]
    laws: Laws
    known: tuple[tuple[np.ndarray, np.ndarray], ...] = ()

    @cached_property
    def columns(self) -> int:
        """Their number."""
        return int(self.column.max()) + 1
