"""NUTS on the exact likelihood, by nutpie, with nothing to compile.

Value and gradient come from one factorisation, in coordinates that the normal approximation at
the mode makes round.
"""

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
from bayesgp.inference.mode import Density, Mode, slope_at
from bayesgp.model.likelihood import Likelihood
from bayesgp.progress import Update


def sample_nuts(
    prior: Density,
    mode: Mode,
    likelihood: Likelihood,
    complete: Complete,
    settings: Settings,
    rng: np.random.Generator,
    update: Update,
) -> Chains:
    """Draw until the chains converge, or raise `ConvergenceError`."""
    size = len(mode.point)
    points, diverging = np.empty((CHAINS, 0, size)), np.empty((CHAINS, 0), bool)
    wanted, careful = int(1.3 * settings.ess / CHAINS), False
    while wanted:
        if (points.shape[1] + wanted) * CHAINS > settings.limit:
            raise ConvergenceError(_failure(prior, points, settings))
        update(points.shape[1], points.shape[1] + wanted)
        new, diverged = _run(prior, mode, likelihood, wanted, careful, rng)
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
    mode: Mode,
    likelihood: Likelihood,
    draws: int,
    careful: bool,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    import nutpie
    from nutpie.compiled_pyfunc import from_pyfunc

    size = len(mode.point)

    def log_density(z: np.ndarray) -> tuple[float, np.ndarray]:
        point = mode.point + mode.root @ z
        with np.errstate(all="ignore"):
            (log_prior,), (theta,) = prior(point[None])
            try:
                here = likelihood.derivatives(theta)
            except np.linalg.LinAlgError:
                return -np.inf, np.zeros(size)
            return log_prior + here.value, slope_at(prior, point, here.gradient) @ mode.root

    model = from_pyfunc(
        size,
        lambda: log_density,
        lambda *_: lambda z: {"point": mode.point + mode.root @ z},
        [np.dtype(float)],
        [(size,)],
        ["point"],
        make_initial_point_fn=lambda seed: np.random.default_rng(seed).standard_normal(size),
    )
    with cores.one_blas_thread():
        running: Any = nutpie.sample(
            model,
            draws=draws,
            tune=300 if careful else 80,
            chains=CHAINS,
            cores=cores.available(),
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
    return trace["posterior"]["point"].values, trace["sample_stats"]["diverging"].values
