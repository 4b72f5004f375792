"""NUTS on the exact likelihood, by nutpie, with nothing to compile.

Value and gradient come from one factorisation, in coordinates that make the posterior nearly
round. Those come from the mode or from the surrogate, and affect only the speed.

NUTS does not cross between modes, so they are laid over one another (Wang, Jones and Meng 2022).
With a mixture's maps x_k(z), and r_k(x) its components' shares of a point, z is given the density
Σ_k π(x_k) r_k(x_k) |dx_k/dz|. Drawing k in proportion to those terms then makes x_k a draw from π.
"""

import time
from typing import Any

import numpy as np

from bayesgp import cores
from bayesgp.errors import ConvergenceError
from bayesgp.inference.chains import (
    CHAINS,
    Chains,
    ConditionalDraws,
    Settings,
    count_failures,
    draw_conditionals,
    gather,
    mixing,
    more_draws,
)
from bayesgp.inference.explore import finite
from bayesgp.inference.mode import Density, difference_steps, slope_from
from bayesgp.inference.shape import Mixture, choose
from bayesgp.progress import Update
from bayesgp.solvers.likelihood import Likelihood


def sample_nuts(
    prior: Density,
    mixtures: list[Mixture],
    likelihood: Likelihood,
    conditional: ConditionalDraws,
    settings: Settings,
    rng: np.random.Generator,
    update: Update,
) -> Chains:
    """Draw until the chains converge, or raise `ConvergenceError`. The coordinates come from
    whichever of the `mixtures` fits the posterior best."""
    size = mixtures[0].size
    trial = rng.standard_normal((16, size))
    overlays = [_Overlay(prior, mixture, likelihood) for mixture in mixtures]
    overlay = max(overlays, key=lambda overlay: overlay.closeness(trial))
    points, diverging = np.empty((CHAINS, 0, size)), np.empty((CHAINS, 0), bool)
    wanted, careful = int(1.2 * settings.ess / CHAINS), False
    while wanted:
        if (points.shape[1] + wanted) * CHAINS > settings.limit:
            raise ConvergenceError(_failure(prior, points, settings))
        update(points.shape[1], points.shape[1] + wanted)
        new, diverged = _run(overlay, size, wanted, careful, rng)
        if diverged.mean() > 0.01:
            if careful:
                raise ConvergenceError(
                    f"{diverged.mean():.0%} of the NUTS transitions diverged, so there is no "
                    "result. Try a less extreme prior, or fewer terms."
                )
            careful = True
            continue
        points, diverging = np.hstack([points, new]), np.hstack([diverging, diverged])
        wanted = more_draws(_thetas(prior, points), settings)
        wanted = wanted and max(wanted, points.shape[1] // 3)  # each run pays for its own tuning
    thetas = _thetas(prior, points)
    blocks = draw_conditionals(conditional, np.vstack(list(thetas)), rng, settings.block, update)
    index = np.arange(diverging.size).reshape(diverging.shape)
    draws = gather(blocks, index) | {"point": points, "theta": thetas}
    info = {
        "sampler": "nuts",
        "divergences": int(diverging.sum()),
        "failed_factorisations": count_failures(draws["loglik"], most=0) + len(overlay.failures),
    }
    return Chains(draws, info, {"diverging": diverging})


class _Overlay:
    """The posterior as a density of z, with the mixture's components laid over one another."""

    def __init__(self, prior: Density, mixture: Mixture, likelihood: Likelihood) -> None:
        self._prior, self._mixture, self._likelihood = prior, mixture, likelihood
        self._steps = difference_steps(mixture.size)
        self.failures: list[np.ndarray] = []  # the θ that could not be factorised

    def __call__(self, z: np.ndarray) -> tuple[float, np.ndarray]:
        """The log density at one z, and its gradient."""
        values, slopes = [], []
        with np.errstate(all="ignore"):
            for _, log_priors, thetas in zip(*self._terms(z + self._steps), strict=True):
                if not np.isfinite(log_priors).all():
                    continue
                try:
                    here = self._likelihood.derivatives(thetas[0])
                except np.linalg.LinAlgError:
                    self.failures.append(thetas[0])
                    continue
                values.append(log_priors[0] + here.value)
                slopes.append(slope_from(log_priors + thetas @ here.gradient))
            if not values:
                return -np.inf, np.zeros(len(z))
            total = np.logaddexp.reduce(values)
            return total, np.exp(np.array(values) - total) @ np.nan_to_num(slopes)

    def closeness(self, z: np.ndarray) -> float:
        """The evidence lower bound of a standard normal, from its draws `z`."""
        log_densities = np.logaddexp.reduce(self._log_parts(z)[1])
        return float(log_densities.mean() + self._mixture.shapes[0].log_volume)

    def points(self, z: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Draws from the posterior, for draws of z."""
        if len(self._mixture.shapes) == 1:
            return self._mixture.shapes[0].forward(z)[0]
        points, log_parts = self._log_parts(z)
        return points[choose(log_parts, rng), np.arange(len(z))]

    def _log_parts(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        with np.errstate(all="ignore"):
            points, log_priors, thetas = self._terms(z)
            logliks = cores.spread(self._likelihood.value, np.vstack(list(thetas)))
            return points, finite(log_priors + np.reshape(logliks, log_priors.shape))

    def _terms(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Components × rows: the point, the log of all its term but the likelihood, and θ."""
        shapes, count = self._mixture.shapes, len(self._mixture.shapes)
        mapped = zip(*(shape.forward(z) for shape in shapes), strict=True)
        points, log_terms = map(np.concatenate, mapped)
        log_prior, thetas = self._prior(points)
        if count > 1:
            log_parts = self._mixture.backward(points)[1]
            own = log_parts[np.arange(count).repeat(len(z)), np.arange(len(points))]
            log_terms += own - np.logaddexp.reduce(log_parts)
            log_terms += np.repeat([s.log_volume - shapes[0].log_volume for s in shapes], len(z))
        shape = count, len(z)
        log_terms = (log_terms + log_prior).reshape(shape)
        return points.reshape(*shape, -1), log_terms, thetas.reshape(*shape, -1)


def _thetas(prior: Density, points: np.ndarray) -> np.ndarray:
    return np.stack([prior(chain)[1] for chain in points])


def _failure(prior: Density, points: np.ndarray, settings: Settings) -> str:
    reached = ""
    if points.size:
        ess, worst = mixing(_thetas(prior, points))
        reached = f" (ESS {ess:.0f}, R-hat {worst:.3f} so far)"
    return (
        f"The chains would not converge in {settings.limit:,} draws{reached}, so there is no "
        "result. Allow more with most_draws, or try fewer terms."
    )


def _run(
    overlay: _Overlay, size: int, draws: int, careful: bool, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    import nutpie
    from nutpie.compiled_pyfunc import from_pyfunc

    began = time.thread_time()
    overlay(np.zeros(size))
    worth_sharing = time.thread_time() - began > 0.004  # else threads only wait for the GIL
    model = from_pyfunc(
        size,
        lambda: overlay,
        lambda *_: lambda z: {"z": z.copy()},
        [np.dtype(float)],
        [(size,)],
        ["z"],
        make_initial_point_fn=lambda seed: np.random.default_rng(seed).standard_normal(size),
    )
    with cores.one_blas_thread():
        running: Any = nutpie.sample(
            model,
            draws=draws,
            tune=300 if careful else 60,
            chains=CHAINS,
            cores=cores.available() if worth_sharing else 1,
            seed=int(rng.integers(2**63)),
            target_accept=0.95 if careful else 0.8,
            progress_bar=False,
            blocking=False,
        )
        try:
            trace = running.wait()
        except BaseException:
            running.cancel()
            raise
    points = np.stack([overlay.points(chain, rng) for chain in trace["posterior"]["z"].values])
    return points, trace["sample_stats"]["diverging"].values
