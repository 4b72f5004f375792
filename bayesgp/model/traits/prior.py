"""The prior of a multi-trait model: a single-trait prior for each trait's variances, and an
LKJ(η) correlation matrix for each term, so that every covariance matrix is valid.

A correlation matrix is built from its canonical partial correlations, tanh z. Under LKJ(η) those of
column j (from 0) are independent Beta(b, b) on (-1, 1), with b = η + (t - 2 - j)/2 (Lewandowski,
Kurowicka and Joe 2009), which gives z the density sech(z)^2b / (2^(2b-1) B(b, b)).
"""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy.special import betaln

from bayesgp.model.priors import Prior
from bayesgp.model.traits.covariances import Covariances

CORRELATION_ROOT = "correlation_root"  # the Cholesky factor of a term's correlations, in PyMC


class JointPrior:
    """A point holds that of each trait's prior, then each full term's z. θ is in standard units.

    `priors` has each trait's by its name. If they are `alike` in standard units, one call of the
    first serves for all. In PyMC, a trait's variables have its name before theirs: `yield::total`.
    """

    def __init__(
        self, priors: Mapping[str, Prior], covariances: Covariances, lkj: float, alike: bool
    ) -> None:
        self._priors, self._covariances, self.lkj, self._alike = priors, covariances, lkj, alike
        self._first = next(iter(priors.values()))
        pairs = zip(self._first.terms, covariances.full, strict=True)
        self._roots = [f"{CORRELATION_ROOT}[{_plain(term.name)}]" for term, full in pairs if full]
        traits = covariances.traits
        self._rows, self._columns = np.tril_indices(traits, -1)
        self._shapes = np.tile(lkj + (traits - 2 - self._columns) / 2, covariances.full.sum())
        self._constant = -(betaln(*[self._shapes] * 2) + (2 * self._shapes - 1) * np.log(2)).sum()
        self.start = np.hstack([*(prior.start for prior in priors.values()), 0 * self._shapes])

    @property
    def splits(self) -> list[np.ndarray]:
        """Those of every trait's prior."""
        each, width = enumerate(self._priors.values()), len(self._first.start)
        return [np.pad(parts, [(0, 0), (k * width, 0)]) for k, own in each for parts in own.splits]

    def __call__(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each row: the log density, and θ."""
        own, z = self._split(points)
        if self._alike:
            log_densities, variances = self._first(own.reshape(-1, own.shape[2]))
        else:
            each = [prior(own[:, k]) for k, prior in enumerate(self._priors.values())]
            log_densities, variances = (np.stack(part, 1) for part in zip(*each, strict=True))
        sech = 1 / np.cosh(z)
        log_density = log_densities.reshape(len(points), -1).sum(axis=1) + self._constant
        log_density += np.log(sech) @ (2 * self._shapes)
        return log_density, self._theta(variances, np.tanh(z), sech)

    def draw(self, rng: np.random.Generator, count: int) -> np.ndarray:
        """`count` rows of θ."""
        partial = 2 * rng.beta(self._shapes, self._shapes, (count, len(self._shapes))) - 1
        variances = np.stack([prior.draw(rng, count) for prior in self._priors.values()], axis=1)
        return self._theta(variances, partial, np.sqrt(1 - partial**2))

    def named(self, points: np.ndarray) -> dict[str, np.ndarray]:
        """For each row, the value of each PyMC variable, by its name."""
        own, z = self._split(points)
        ones = np.ones((len(self._first.terms), self._covariances.traits, len(points)))
        roots = self._cholesky(ones, np.tanh(z), 1 / np.cosh(z))
        return self.named_parts(own, np.moveaxis(roots, 3, 0))

    def named_parts(self, points: np.ndarray, roots: np.ndarray) -> dict[str, np.ndarray]:
        """The same, from rows × traits of the traits' own `points`, and rows × terms of the
        Cholesky factors of the correlation matrices."""
        values = dict(zip(self._roots, roots.swapaxes(0, 1)[self._covariances.full], strict=True))
        for (trait, prior), own in zip(self._priors.items(), points.swapaxes(0, 1), strict=True):
            values |= {f"{_plain(trait)}::{name}": rows for name, rows in prior.named(own).items()}
        return values

    def variables(self) -> Any:
        """Inside a `pm.Model`: make the variables, and give θ in the traits' own units."""
        import pymc as pm
        import pytensor.tensor as pt

        shape, traits, names = self._covariances, list(self._priors), iter(self._roots)
        pm.modelcontext(None).add_coords({"trait": traits, "other_trait": traits})
        variances = []
        for trait, prior in self._priors.items():
            with pm.Model(_plain(trait)):
                own = prior.variables()
            variances.append(pt.stack([own[term.name] for term in prior.terms]))
        transform = pm.distributions.transforms.CholeskyCorrTransform(shape.traits)
        transform.name = "cholesky"  # with an underscore here, compute_log_prior loses the variable
        lkj = functools.partial(
            pm.LKJCorr, n=shape.traits, eta=self.lkj, default_transform=transform
        )
        roots = [lkj(next(names)) if full else pt.eye(shape.traits) for full in shape.full]
        sds, dims = pt.sqrt(pt.stack(variances, axis=1)), ("term", "trait", "other_trait")
        correlation = pm.Deterministic("correlation", pt.stack([r @ r.T for r in roots]), dims=dims)
        scaled = correlation * sds[:, None] * sds[:, :, None]
        return shape.entries(pm.Deterministic("covariance", scaled, dims=dims))

    def describe(self) -> list[str]:
        """Each variable's distribution, in words."""
        each = [f"{name}: {', '.join(prior.describe())}" for name, prior in self._priors.items()]
        return [*each, f"correlations ~ LKJ({self.lkj:g}), for each term"]

    def _split(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        own, z = np.hsplit(points, [points.shape[1] - len(self._shapes)])
        return own.reshape(len(points), len(self._priors), -1), z

    def _theta(self, variances: np.ndarray, partial: np.ndarray, rest: np.ndarray) -> np.ndarray:
        shape = self._covariances
        sds = np.sqrt(variances.reshape(len(partial), shape.traits, -1).T.copy())
        root = self._cholesky(sds, partial, rest)
        return np.einsum("pkn,pkn->np", root[shape.term, shape.row], root[shape.term, shape.column])

    def _cholesky(self, left: np.ndarray, partial: np.ndarray, rest: np.ndarray) -> np.ndarray:
        """Terms × traits × traits × draws of the matrices' factors; the draws come last since the
        matrices are small. `left` holds the SDs, and then what is left of each row's length."""
        (terms, traits, count), full = left.shape, np.flatnonzero(self._covariances.full)
        root = np.zeros((terms, traits, traits, count))
        partial, rest = (x.T.reshape(len(full), len(self._rows), count) for x in (partial, rest))
        for place, (row, column) in enumerate(zip(self._rows, self._columns, strict=True)):
            root[full, row, column] = left[full, row] * partial[:, place]
            left[full, row] *= rest[:, place]
        root[:, range(traits), range(traits)] = left
        return root


def _plain(name: str) -> str:
    """A name that PyMC and NetCDF both take."""
    return name.replace("/", "_").replace(":", "_")
