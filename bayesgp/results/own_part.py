"""Whether a ranking of varieties suffers from a model that gives lines no part of their own."""

from contextlib import suppress

import numpy as np
import pandas as pd

from bayesgp.errors import ConvergenceError, InputError, Note
from bayesgp.inference.estimate import Estimates, Reml, rough_estimate
from bayesgp.inference.latent.companion import propagated
from bayesgp.model.layout import OWN_PART, PERFORMANCE, combined
from bayesgp.results.fit import Fit
from bayesgp.solvers.mixed import MixedModel

_CELL = "line", "environment"
_CLEAR_RATIO = 2.71  # the likelihood ratio's 5% point, for a variance that may be zero


def own_part_notes(fit: Fit, places: np.ndarray, size: int, sign: float = 1) -> list[Note]:
    """A note if `fit` omits an own part that matters to its best `size` lines, else none.

    `places` holds the candidates' places among the fit's lines, and `sign` is negative if less
    is better. Where lines span environments, this takes one REML or EP fit with `line_effect`.
    """
    if fit.inputs.extras.error_covariance is not None and OWN_PART not in fit.line_terms:
        message = (
            f"The fit of {fit.trait} holds no draws of the lines' own parts, so performance omits "
            "what markers miss. Fit the BLUEs again, without weights"
        )
        return [Note("own part", message)]
    line, environment = (pd.factorize(fit.inputs.records.table[c])[0] for c in _CELL)
    spans = combined(line, environment).max() > line.max()
    if fit.inputs.spec.line_effect or not spans or "reml" not in fit.idata:
        return []
    with suppress(InputError, ConvergenceError):  # the wider model cannot be fitted
        wider = _with_line_effect(fit)
        ratio = 2 * (wider.loglik - float(fit.idata["reml"]["loglik"]))
        if ratio < _CLEAR_RATIO:
            return []
        message = (
            f"Lines differ in {fit.trait} beyond their markers (likelihood ratio {ratio:.1f}). "
            "To choose varieties, fit with --line-effect"
        )
        if not isinstance(wider, Reml):  # EP gives no values of lines
            return [Note("own part", message)]
        values = fit.line_draws().mean(axis=0), wider.blups(PERFORMANCE).to_numpy()
        now, then = (places[np.argsort(-sign * own[places])[:size]] for own in values)
        if entering := tuple(fit.line_names[then[~np.isin(then, now)]]):
            message += f": {len(entering):,} of the best {size:,} would then be others"
            return [Note("own part", message, entering)]
    return []


def _with_line_effect(fit: Fit) -> Estimates:
    """REML from the fit's own estimates, so it stops at once where a line effect adds nothing."""
    inputs, known = fit.inputs, fit.idata["reml"]["estimate"].to_series()
    spec = inputs.spec.changed(line_effect=True)
    model = MixedModel.on(fit.genome, inputs.records, spec, inputs.extras)
    if fit.family_draws:
        return propagated(model)
    return rough_estimate(model, 0.01, np.array([known.get(term.name, 0) for term in model.terms]))
