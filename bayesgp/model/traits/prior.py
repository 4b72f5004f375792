"""The prior of a multi-trait model: the single-trait default for each trait's variances, and an
LKJ(η) correlation matrix for each term, so that every covariance matrix is valid.

A correlation matrix is built from its canonical partial correlations, tanh z. Under LKJ(η) those of
column j (from 0) are independent Beta(b, b) on (-1, 1), with b = η + (t - 2 - j)/2 (Lewandowski,
Kurowicka and Joe 2009), which gives z the density sech(z)^2b / (2^(2b-1) B(b, b)).
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.special import betaln

from bayesgp.model.priors import SplitPrior
from bayesgp.model.traits.covariances import Covariances
from bayesgp.terms.term import Term


class JointPrior:
    """A point holds each trait's log variances, then each full term's z. θ is in standard units."""

    def __init__(self, terms: Sequence[Term], covariances: Covariances, lkj: float) -> None:
        self._terms, self._covariances, self.lkj = terms, covariances, lkj
        self._split = SplitPrior(terms, 1.0, 1.0)
        traits = covariances.traits
        self._rows, self._columns = np.tril_indices(traits, -1)
        self._shapes = np.tile(lkj + (traits - 2 - self._columns) / 2, covariances.full.sum())
        self._constant = -(betaln(*[self._shapes] * 2) + (2 * self._shapes - 1) * np.log(2)).sum()

    @property
    def start(self) -> np.ndarray:
        return np.append(np.tile(self._split.start, self._covariances.traits), 0 * self._shapes)

    def __call__(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        logs, z = np.split(points, [points.shape[1] - len(self._shapes)], axis=1)
        log_density, variances = self._split(logs.reshape(-1, len(self._terms)))
        sech = 1 / np.cosh(z)
        log_density = log_density.reshape(len(points), -1).sum(axis=1) + self._constant
        log_density += np.log(sech) @ (2 * self._shapes)
        return log_density, self._theta(variances, np.tanh(z), sech)

    def draw(self, rng: np.random.Generator, count: int) -> np.ndarray:
        """Rows of θ."""
        partial = 2 * rng.beta(self._shapes, self._shapes, (count, len(self._shapes))) - 1
        variances = self._split.draw(rng, count * self._covariances.traits)
        return self._theta(variances, partial, np.sqrt(1 - partial**2))

    def _theta(self, variances: np.ndarray, partial: np.ndarray, rest: np.ndarray) -> np.ndarray:
        """The draws run along the last axis here, since the matrices are small."""
        shape, count = self._covariances, len(partial)
        traits, full = shape.traits, np.flatnonzero(shape.full)
        left = np.sqrt(variances.reshape(count, traits, -1).T.copy())  # of each row's length
        root = np.zeros((len(self._terms), traits, traits, count))
        partial, rest = (x.T.reshape(len(full), len(self._rows), count) for x in (partial, rest))
        for place, (row, column) in enumerate(zip(self._rows, self._columns, strict=True)):
            root[full, row, column] = left[full, row] * partial[:, place]
            left[full, row] *= rest[:, place]
        root[:, range(traits), range(traits)] = left
        return np.einsum("pkn,pkn->np", root[shape.term, shape.row], root[shape.term, shape.column])

    def variables(self, traits: Sequence[str], units: np.ndarray) -> Any:
        """Inside a `pm.Model`: make the variables, and give terms × traits × traits in the traits'
        own units. A `correlation_root` is the Cholesky factor of a correlation matrix."""
        import pymc as pm
        import pytensor.tensor as pt

        from bayesgp.graphs import register

        variances = []
        for trait, unit in zip(traits, units, strict=True):
            own = SplitPrior(self._terms, unit, unit)
            names = {law: f"{law.name}[{trait}]".replace("/", "_") for law in own.laws}
            values = {law.name: register(name, law.dist()) for law, name in names.items()}
            variances.append(
                dict(zip((t.name for t in own.free), own.variances(values), strict=True))
            )
        matrices = []
        for term, full in zip(self._terms, self._covariances.full, strict=True):
            root = np.eye(len(traits))
            if full:
                root = pm.LKJCorr(f"correlation_root[{term.name}]", n=len(traits), eta=self.lkj)
            scaled = pt.sqrt(pt.stack([own[term.name] for own in variances]))[:, None] * root
            matrices.append(scaled @ scaled.T)
        return pt.stack(matrices)

    def describe(self) -> list[str]:
        shares = [f"{line}, for each trait" for line in self._split.describe()[1:]]
        return [
            "total ~ LogNormal(log of what the fixed effects leave, 1), for each trait",
            *shares,
            f"correlations ~ LKJ({self.lkj:g}), for each term",
        ]
