"""Each line's leave-one-out density, averaged over the posterior without that line.

Pareto-smoothed importance sampling gives it from the draws of the full posterior. Where the weights
cannot be trusted, the posterior is sampled again without the line.
"""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import logsumexp

from bayesgp import cores
from bayesgp.assess.mixtures import log_mean
from bayesgp.assess.result import pooled
from bayesgp.inference.chains import Chains, Settings, draw_conditionals
from bayesgp.inference.diagnostics import smoothed_weights
from bayesgp.inference.loo import LeaveOneOut, without_line
from bayesgp.inference.posterior import Posterior
from bayesgp.inference.samplers import Sampler
from bayesgp.solvers.traits.joint import AnyModel

# Pareto k has no scale. Among thousands of lines whose weights hardly differ, its estimate passes
# any threshold in a few by chance, and a refit of those would change nothing.
_LARGE_WEIGHT = 2.0  # times the mean


def line_densities(
    model: AnyModel,
    posterior: Sampler,
    chains: Chains,
    settings: Settings,
    refit_above: float | None,
    rng: np.random.Generator,
) -> tuple[pd.DataFrame, xr.DataTree]:
    """`line, elpd, pareto_k, refitted, within`, and the draws for ArviZ. `chains` were completed by
    `LeaveOneOut`, and `within` is the density under the full posterior."""
    lines, densities = model.genome.lines[model.layout.phenotyped], pooled(chains)["pointwise"]
    varies = np.ptp(densities, axis=0) > 1e-9  # else its fixed effects absorb the line whole
    log_weights, k = smoothed_weights(-densities.T, min(1, settings.ess / len(densities)))
    elpd, k = logsumexp(log_weights + densities.T, axis=1), np.where(varies, k, np.nan)
    if refit_above is None:
        largest = -densities.min(axis=0) - log_mean(-densities)
        threshold = min(1 - 1 / np.log10(len(densities)), 0.7)
        doubtful = ~(k <= threshold) & (largest > np.log(_LARGE_WEIGHT))
    else:
        doubtful = ~(k <= refit_above) & varies
    doubtful &= model.marginal  # other models are not refitted; `pareto_k` shows the doubt

    def refit(job: tuple[int, np.random.Generator]) -> float:
        assert isinstance(posterior, Posterior)
        place, stream = job
        thetas = pooled(Posterior(without_line(model, place), stream).variances(settings))["theta"]
        blocks = draw_conditionals(
            posterior.conditional(partial(LeaveOneOut, only=place)), thetas, stream, settings.block
        )
        return float(log_mean(np.concatenate([block["pointwise"][:, place] for block in blocks])))

    jobs = list(zip(np.flatnonzero(doubtful).tolist(), rng.spawn(doubtful.sum()), strict=True))
    elpd[doubtful] = cores.spread(refit, jobs) if len(jobs) > 1 else [*map(refit, jobs)]
    table = pd.DataFrame({"line": lines, "elpd": elpd, "pareto_k": k, "refitted": doubtful})
    return table.assign(within=log_mean(densities)), _for_arviz(model, chains, lines)


def _for_arviz(model: AnyModel, chains: Chains, lines: pd.Index) -> xr.DataTree:
    traits = {"trait": [part.trait for part in model.parts]} if len(model.parts) > 1 else {}
    sample = dict(zip(("chain", "draw"), map(np.arange, chains.draws["theta"].shape), strict=False))

    def group(name: str, draws: np.ndarray, **axes: Any) -> xr.Dataset:
        return xr.Dataset({name: ([*sample, *axes], draws)}, sample | axes)

    terms = [term.name for term in model.terms]
    return xr.DataTree.from_dict(
        {
            "posterior": group("variance", chains.draws["variances"], **traits, term=terms),
            "log_likelihood": group("y", chains.draws["pointwise"], line=lines.to_numpy(object)),
        }
    )
