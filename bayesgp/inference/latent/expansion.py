"""How a record side depends on the noise variances, from nudging them each way with all else held.

Three things are read from that, each by a regression over the chains. The change of the curvature
in x gives the working records' level. The change of the effects' gradient says how the effects
should follow. And what is then left of the log density is the tilt.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from bayesgp.inference.latent.guide import Guide
from bayesgp.inference.latent.sides import Latent, NoiseEstimate, Slope
from bayesgp.inference.latent.tilt import Polynomial, Tilted
from bayesgp.inference.latent.working_model import WorkingModel

_NUDGE = 0.1  # of the log variances


def expand_in_noise(
    guide: Guide,
    prior: Tilted,
    drawn: tuple[np.ndarray, Latent, Slope],
    slope_at: Callable[[np.ndarray], Slope],
    rng: np.random.Generator,
) -> tuple[Guide, Tilted]:
    """The `guide` with its dependence on the noise, and the `prior` with a local tilt. `drawn` has
    the chains' θ, draws and slopes, and `slope_at` gives the slopes at other noise variances."""
    features = prior.features
    (thetas, latent, here), curvature, free = drawn, guide.curvature, features.free_noise
    nudges = _NUDGE * free * rng.standard_normal((1 + free.sum() ** 2 // 16, *latent.noise.shape))
    nudges = np.concatenate([nudges, -nudges])
    slopes = [slope_at(latent.noise * np.exp(nudge)) for nudge in nudges]

    spread, along = latent.values - latent.values.mean(axis=0), curvature.along(here)
    curvatures = np.vecdot(spread, [curvature.along(own) - along for own in slopes])
    sizes = np.vecdot(spread, curvature.weigh(spread)), spread @ along.mean(axis=0)
    shares = _regress(np.dstack([nudges * own[:, None] for own in sizes]), curvatures)[: len(free)]
    pulls = np.array([own.effects - here.effects for own in slopes]) @ curvature.effect_root
    pulls = _regress(nudges, pulls)

    shares, noise = np.maximum(shares, 0), np.exp(np.log(latent.noise).mean(axis=0))
    shares /= max(shares.sum(), 1)
    loadings = np.append(np.zeros(features.noise.start), shares / noise)
    working = replace(guide.working, loadings=loadings, constant=max(1 - shares.sum(), 1e-9))
    follow = pulls @ curvature.effect_root.T
    guide = Guide(curvature, working, guide.effects, follow, noise)
    features = features.above(noise * free.all() * working.constant / max(shares.sum(), 0.1))

    def log_weight(slope: Slope, rows: np.ndarray) -> np.ndarray:
        return slope.log_density - guide.log_density(latent.values, working.level(rows))[0]

    nudged, shifts = np.tile(thetas, (len(nudges), 1, 1)), nudges @ pulls
    nudged[..., features.noise] *= np.exp(nudges)
    changes = np.array(list(map(log_weight, slopes, nudged))) - log_weight(here, thetas)
    changes += np.vecdot(shifts, here.effects @ curvature.effect_root + shifts / 2)
    old, new = np.tile(features(thetas), (len(nudges), 1)), features(np.vstack(list(nudged)))
    held = Polynomial.local(old, new, changes.ravel(), features.ranges)
    changes += _averaging(changes, (held(new) - held(old)).reshape(changes.shape))
    local = Polynomial.local(old, new, changes.ravel(), features.ranges)
    return guide, Tilted(prior.prior, features, prior.start, local)


def matched_tilt(
    prior: Tilted, known: NoiseEstimate, working: WorkingModel, rng: np.random.Generator
) -> Tilted:
    """The `prior` with the local tilt that gives the `working` model the `known` slope and
    curvature in the noise variances. Nudges find those only as small differences of large sums."""
    features, score, information = prior.features, known.score, known.information
    noise = known.theta[own := features.noise]
    if working.working.loadings.any():
        at = working.derivatives(known.theta)
        score = score - noise * at.gradient[own]
        information = information - np.outer(noise, noise) * at.information[own, own]
    steps = 1e-3 * features.free_noise * rng.standard_normal((20, len(noise)))
    steps = np.vstack([steps, -steps])
    old, new = np.tile(known.theta, (2, len(steps), 1))
    new[:, own] *= 1 + steps
    changes = np.vecdot(score - steps @ information / 2, steps)
    local = Polynomial.local(features(old), features(new), changes, features.ranges)
    return replace(prior, local=local)


def _averaging(changes: np.ndarray, fitted: np.ndarray) -> np.ndarray:
    """What the log of a mean over the chains adds to the mean of their log `changes`: half their
    variance. Without it the tilt is too narrow. It is not let turn a fall into a rise."""
    up, down = np.split(np.nan_to_num(changes - fitted, posinf=0, neginf=0), 2)
    added = np.tile((up - down) ** 2 / 8, (2, 1))
    return added * np.clip(-fitted.mean() / (added.mean() + 1e-12), 0, 1)


def _regress(design: np.ndarray, responses: np.ndarray) -> np.ndarray:
    """Least squares over nudges × chains, where the responses are finite."""
    finite = np.isfinite(np.atleast_3d(responses)).all(axis=2)
    return np.linalg.lstsq(design[finite], responses[finite])[0]
