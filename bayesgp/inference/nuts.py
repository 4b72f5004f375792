"""NUTS on the exact likelihood, by nutpie, with nothing to compile.

Value and gradient come from one factorisation, in coordinates that make the posterior nearly
round. Those come from the mode or from the surrogate, and affect only the speed.
"""

import time
from typing import Any

import numpy as np

from bayesgp import cores
from bayesgp.errors import ConvergenceError
from bayesgp.inference.chains import (
    CHAINS,
    Chains,
    Complete,
    Settings,
    complete_all,
    gather,
    mixing,
    more_draws,
)
from bayesgp.inference.mode import Density, difference_steps, slope_from
from bayesgp.inference.shape import Shape
from bayesgp.model.likelihood import Likelihood
from bayesgp.progress import Update


def sample_nuts(
    prior: Density,
    shapes: list[Shape],
    likelihood: Likelihood,
    complete: Complete,
    settings: Settings,
    rng: np.random.Generator,
    update: Update,
) -> Chains:
    """Draw until the chains converge, or raise `ConvergenceError`."""
    size = len(shapes[0].centre)
    trial = rng.standard_normal((16, size))
    shape = max(shapes, key=lambda shape: _closeness(prior, shape, likelihood, trial))
    points, diverging = np.empty((CHAINS, 0, size)), np.empty((CHAINS, 0), bool)
    wanted, careful = int(1.2 * settings.ess / CHAINS), False
    while wanted:
        if (points.shape[1] + wanted) * CHAINS > settings.limit:
            raise ConvergenceError(_failure(prior, points, settings))
        update(points.shape[1], points.shape[1] + wanted)
        new, diverged = _run(prior, shape, likelihood, wanted, careful, rng)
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
    blocks = complete_all(complete, np.vstack(list(thetas)), rng, settings.block, update)
    index = np.arange(diverging.size).reshape(diverging.shape)
    info = {"sampler": "nuts", "divergences": int(diverging.sum())}
    draws = gather(blocks, index) | {"point": points, "theta": thetas}
    return Chains(draws, info, {"diverging": diverging})


def _closeness(prior: Density, shape: Shape, likelihood: Likelihood, z: np.ndarray) -> float:
    """The evidence lower bound of a standard normal in these coordinates."""
    points, jacobian = shape.forward(z)
    with np.errstate(all="ignore"):
        log_prior, thetas = prior(points)
    bound = np.mean(log_prior + jacobian + cores.spread(likelihood.value, thetas))
    return float(np.nan_to_num(bound + shape.log_volume, nan=-np.inf))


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
    prior: Density,
    shape: Shape,
    likelihood: Likelihood,
    draws: int,
    careful: bool,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    import nutpie
    from nutpie.compiled_pyfunc import from_pyfunc

    size = len(shape.centre)
    steps = difference_steps(size)

    def log_density(z: np.ndarray) -> tuple[float, np.ndarray]:
        with np.errstate(all="ignore"):
            points, jacobian = shape.forward(z + steps)
            log_prior, thetas = prior(points)
            try:
                here = likelihood.derivatives(thetas[0])
            except np.linalg.LinAlgError:
                return -np.inf, np.zeros(size)
            heights = log_prior + jacobian
            return heights[0] + here.value, slope_from(heights + thetas @ here.gradient)

    began = time.thread_time()
    log_density(np.zeros(size))
    worth_sharing = time.thread_time() - began > 0.004  # else threads only wait for the GIL
    model = from_pyfunc(
        size,
        lambda: log_density,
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
    points = np.stack([shape.forward(chain)[0] for chain in trace["posterior"]["z"].values])
    return points, trace["sample_stats"]["diverging"].values
