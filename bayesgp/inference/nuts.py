"""NUTS on the exact likelihood, by nutpie, with nothing to compile.

Value and gradient come from one factorisation, in coordinates that make the posterior nearly
round. Those come from the mode or from the surrogate, and affect only the speed.

NUTS does not cross between modes, so they are laid over one another (Wang, Jones and Meng 2022).
With a mixture's maps x_k(z), and r_k(x) its components' shares of a point, z is given the density
Σ_k π(x_k) r_k(x_k) |dx_k/dz|. Drawing k in proportion to those terms then makes x_k a draw from π.
"""

import time
from collections.abc import Callable
from typing import Any

import numpy as np

from bayesgp import cores
from bayesgp.errors import ConvergenceError
from bayesgp.inference.chains import (
    CHAINS,
    Chains,
    ConditionalDraws,
    Draws,
    Settings,
    at_points,
    count_failures,
    more_draws,
    not_converged,
)
from bayesgp.inference.explore import finite
from bayesgp.inference.mode import Density, difference_steps, slope_from
from bayesgp.inference.shape import Mixture, choose
from bayesgp.progress import Update
from bayesgp.solvers.likelihood import Likelihood

_MOST_DIVERGING = 0.01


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

    def run(draws: int, careful: bool) -> Draws:
        points, diverging = _run(overlay, size, draws, careful, rng)
        thetas = np.stack([prior(chain)[1] for chain in points])
        return {"point": points, "theta": thetas, "diverging": diverging}

    found = until_converged(run, int(1.2 * settings.ess / CHAINS), settings, update)
    draws = at_points(conditional, found["point"], found["theta"], settings, rng, update)
    diverging = found["diverging"]
    info = {
        "sampler": "nuts",
        "divergences": int(diverging.sum()),
        "failed_factorisations": count_failures(draws["loglik"], most=0) + len(overlay.failures),
    }
    return Chains(draws, info, {"diverging": diverging})


def until_converged(
    run: Callable[[int, bool], Draws], wanted: int, settings: Settings, update: Update
) -> Draws:
    """Runs of NUTS, joined, of which the first has `wanted` draws in each chain.

    `run(draws, careful)` gives `theta` and `diverging` at least. Once a run has diverged, it is
    dropped and the rest are `careful`; if one of those diverges, there is no result.
    """
    joined, careful, done = dict[str, np.ndarray](), False, 0
    while wanted:
        if (done + wanted) * CHAINS > settings.limit:
            raise not_converged(joined.get("theta", np.empty(0)), settings)
        update(done, done + wanted)
        new = run(wanted, careful)
        if (share := new["diverging"].mean()) > _MOST_DIVERGING:
            if careful:
                raise ConvergenceError(
                    f"{share:.0%} of the NUTS transitions diverged, so there is no result. Try a "
                    "less extreme prior, or fewer terms."
                )
            careful = True
            continue
        joined = {name: np.hstack([joined[name], new[name]]) for name in new} if done else new
        done += wanted
        wanted = more_draws(joined["theta"], settings)
        wanted = wanted and max(wanted, done // 3)  # each run pays for its own tuning
    return joined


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
