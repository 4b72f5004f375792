"""A stratum's loadings, with their regression on the columns' covariates and the factors' sizes.

Each move that changes what a factor's scores should be returns that change, and the caller applies
it to the scores. Given the scores, the log-likelihood is quadratic in each column's loadings, with
an `information` and a `slope`, so no move here needs the records.
"""

import numpy as np

from bayesgp.inference.factors.variances import scale_step
from bayesgp.linalg.small import draw_normal
from bayesgp.model.factors.structure import Laws, Stratum


class Loadings:
    """For each chain: Λ as `values` (columns × factors), γ as `slopes` (covariates × factors), each
    covariate's log b as `relevance`, and each factor's α as `size` and μ or zero as `mean`. `law`
    has the prior mean and SD of α."""

    def __init__(self, stratum: Stratum, laws: Laws, chains: int, rng: np.random.Generator) -> None:
        self._covariates, self._laws = stratum.covariates, laws
        self._main, self.law = laws.main_sd * stratum.main, laws.size_among(stratum.factors)
        (columns, count), factors = stratum.covariates.shape, stratum.factors
        self._usual = laws.relevance_among(count)
        self.relevance = np.full((chains, count), self._usual)
        self.size = rng.normal(self.law[0], self.law[1] / 2, (chains, factors))
        self.slopes, self.mean = np.zeros((chains, count, factors)), np.zeros((chains, factors))
        if self._main:  # the chains start with a main effect, which links the columns
            self.mean[:, 0], self.size[:, 0] = 3, rng.normal(-4.5, 0.5, chains)
        self.values = rng.normal(self.expected, 1, (chains, columns, factors))

    @property
    def expected(self) -> np.ndarray:
        """The loadings' prior means."""
        return self.mean[:, None] + self._covariates @ self.slopes

    def draw(self, products: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Draw the loadings by regression, and move all that lies above them.

        `products` is chains × columns × the whitened cross-products of [scores, 1, records]. Gives
        each column's intercept, and the gains of the scores.
        """
        count = self.size.shape[1]
        precision, linear = products[..., :-1, :-1].copy(), products[..., :-1, -1].copy()
        precision[..., range(count), range(count)] += 1
        linear[..., :count] += self.expected
        drawn = draw_normal(precision.T, linear.T, rng).T
        self.values, information = drawn[..., :count].copy(), products[..., :count, :count]
        slope = products[..., :count, -1] - np.matvec(products[..., :count, :-1], drawn)
        if self._main:
            slope = self._draw_mean(information, slope, rng)
        if self.slopes.size:
            slope = self._shift(information, slope, rng)
            self._draw_slopes(rng)
        return drawn[..., count], self._stretch(information, slope, rng)

    def rescale(self, rng: np.random.Generator) -> np.ndarray:
        """Trade each factor's loadings against its scores, which leaves the records' fit alone."""
        free = self.values.shape[1] + self.slopes.shape[1] + (self.mean != 0)
        squares = (self._standardised() ** 2).sum(axis=1) + (self.mean / (self._main or 1)) ** 2
        change = scale_step(squares, free, self.size - self.law[0], self.law[1], rng)
        gain = np.exp(change / 2)
        self.size += change
        self.mean /= gain
        self.values /= gain[:, None]
        self.slopes /= gain[:, None]
        return gain

    def shear(self, factor: int, products: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Add multiples c of the other factors' scores to one's, and take them from the loadings.

        `products` are the scores' cross-products under that `factor`'s prior precision. The map has
        unit Jacobian and both priors are normal, so c is normal too. Gives c.
        """
        white, others = self._standardised(), np.arange(products.shape[1]) != factor
        moved = white[..., factor].copy()
        moved[:, : self.values.shape[1]] += self.mean[:, [factor]]
        precision = products + np.vecdot(moved, moved)[:, None, None] * np.eye(len(others))
        linear = (np.vecmat(moved, white) - products[:, factor])[:, others]
        multiples = np.zeros(self.size.shape)
        multiples[:, others] = draw_normal(precision[:, others][..., others].T, linear.T, rng).T
        for array in (self.values, self.slopes):
            array -= array[..., [factor]] * multiples[:, None]
        return multiples

    def shrinking(self, change: np.ndarray) -> np.ndarray:
        """The change in the log prior, if each column's loadings are divided by exp(`change`),
        with the Jacobian of that."""
        now = self.values - self.expected
        then = now + self.values * np.expm1(-change)[..., None]
        return (now**2 - then**2).sum(axis=2) / 2 - now.shape[2] * change

    def _standardised(self) -> np.ndarray:
        """Chains × (columns and covariates) × factors of the priors' standard normals."""
        slopes = self.slopes * np.exp(-self.relevance / 2)[..., None]
        return np.hstack([self.values - self.expected, slopes])

    def _draw_mean(
        self, information: np.ndarray, slope: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """Draw μ with the loadings in tow, then alone. Gives the likelihood's new slope.

        The factors are otherwise exchangeable, so which of them has μ is drawn too. That is the
        same as letting them change places, and no chain is caught with its main effect elsewhere.
        """
        main, prior = 1.0 * (self.mean != 0), self._main**-2
        along = np.matvec(information, main[:, None])
        precision = np.vecdot(along.sum(axis=1), main) + prior
        linear = np.vecdot(slope.sum(axis=1) - prior * self.mean, main)
        change = rng.normal(linear / precision, precision**-0.5)[:, None, None]
        self.values += change * main[:, None]
        sums = (self.values - self._covariates @ self.slopes).sum(axis=1)
        precision = self.values.shape[1] + prior
        odds = sums**2 / precision / 2 + rng.gumbel(size=sums.shape)
        chosen = odds == odds.max(axis=1, keepdims=True)
        self.mean = chosen * rng.normal(sums / precision, precision**-0.5)
        return slope - along * change

    def _shift(
        self, information: np.ndarray, slope: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """Move one covariate's γ with the loadings in tow. Gives the likelihood's new slope."""
        chosen = rng.integers(self.slopes.shape[1])
        column, prior = self._covariates[:, chosen], np.exp(-self.relevance[:, [chosen]])
        precision = np.einsum("j,cjkm->ckm", column**2, information)
        precision += prior[..., None] * np.eye(slope.shape[2])
        linear = column @ slope - prior * self.slopes[:, chosen]
        change = draw_normal(precision.T, linear.T, rng).T
        self.slopes[:, chosen] += change
        moved = column[:, None] * change[:, None]
        self.values += moved
        return slope - np.matvec(information, moved)

    def _draw_slopes(self, rng: np.random.Generator) -> None:
        covariates, prior = self._covariates, np.exp(-self.relevance)
        precision = covariates.T @ covariates + prior[..., None] * np.eye(prior.shape[1])
        noise = np.linalg.cholesky(precision) @ rng.standard_normal(self.slopes.shape)
        self.slopes = np.linalg.solve(
            precision, covariates.T @ (self.values - self.mean[:, None]) + noise
        )
        squares, gap = (self.slopes**2).sum(axis=2) * prior, self.relevance - self._usual
        sd = self._laws.relevance_sd
        self.relevance += scale_step(squares, self.size.shape[1], gap, sd, rng)

    def _stretch(
        self, information: np.ndarray, slope: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """Change each factor's size with its standardised scores held, so that a factor can grow
        from nothing. Half the time the part that covariates explain is held too."""
        mean, sd = self.law
        held = (rng.random(self.size.shape) < 0.5) & self.expected.any(axis=1)
        moving = self.values - held[:, None] * self.expected
        curvature = np.einsum("cjk,cjkm,cjm->ckm", moving, information, moving)
        pull, widths = (moving * slope).sum(axis=1), 10 ** rng.uniform(-1, 0.5, held.shape)
        change = rng.normal(0, widths)
        growth, gap = np.expm1(change / 2), self.size - mean
        squares = np.vecdot(self.slopes.mT**2, np.exp(-self.relevance)[:, None])
        squares += (self.mean / (self._main or 1)) ** 2
        free = self.slopes.shape[1] + (self.mean != 0)
        ratio = -change * (gap + change / 2) / sd**2
        ratio -= held * (squares * np.expm1(-change) + free * change) / 2
        ratio += rng.standard_exponential(held.shape)
        ratio -= growth**2 * np.diagonal(curvature, axis1=1, axis2=2) / 2
        for k in range(held.shape[1]):
            growth[:, k] *= ratio[:, k] + growth[:, k] * pull[:, k] > 0
            pull -= curvature[:, k] * growth[:, [k]]
        gain = 1 + growth
        self.size += 2 * np.log(gain)
        self.values = (self.values + growth[:, None] * moving) / gain[:, None]
        self.slopes /= np.where(held, gain, 1)[:, None]
        self.mean /= np.where(held, gain, 1)
        return gain
