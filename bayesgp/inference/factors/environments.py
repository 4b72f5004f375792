"""The posterior of one trait's factor model, in the draws that any fit has.

An untested environment draws its loadings around what its covariates predict, its specific parts
afresh, and its scale from among those of the tested ones.
"""

from typing import Any

import numpy as np

from bayesgp.errors import InputError
from bayesgp.inference.chains import Chains, Draws, Settings
from bayesgp.inference.factors.gibbs import FactorPosterior, Team
from bayesgp.inference.line_values import Effects, LineValues
from bayesgp.model.definition import Definition
from bayesgp.model.factors.environments import AXES, summaries
from bayesgp.model.trial_variables import OTHERS


class EnvironmentPosterior(FactorPosterior):
    """See `Sampler`. Beside the usual draws, `noise` and `new` have the variances of a record's
    residual and of the other effects that are new to it: in each environment, and then in any
    other. `layout_variance` is environments × the residual and the layout's terms, and `of_plots`
    has rows of each plot's trend and residual.
    """

    watched = (
        *(("main_variances", 1), ("variances", 0.25), ("environment_variance", 0.25)),
        *(("environment_residual", 0.25), ("fixed", 0.25), ("environment_correlation", 0.25)),
        ("values", 0.25),
    )

    def __init__(self, model: Definition, rng: np.random.Generator) -> None:
        self._model, self._factors, self._line_values = model, model.factor_model, LineValues(model)
        structure, self._scales = self._factors.on(model)
        # Without replicates, little but the prior parts the lines' own values from the residual.
        by_markers = np.array([term.genetic or term.per_environment for term in model.terms])
        self._identified = by_markers | model.layout.replicated
        tables = 2 * len(self._factors.names) + len(self._factors.covariates.names)
        each = (tables + 2 * len(model.terms) + 6) * len(model.genome.lines)
        each += 2 * len(structure.values)
        super().__init__(structure, each + structure.columns**2 // 2, rng)

    def _named(self, chains: Chains) -> None:
        del chains.draws["main_variances"]
        for name in [name for name in AXES if name in chains.draws]:
            chains.named[name] = ("chain", "draw", *AXES[name]), chains.draws.pop(name)

    def leave_one_out(self, settings: Settings) -> Chains:
        """Refused: a line's density would need the covariance of all the cells."""
        raise InputError("A factor model has no leave-one-out densities. Compare it with `cv`.")

    def _keep(self, team: Team) -> Draws:
        model, scales, (strata, residual) = self._model, self._scales, team.parameters
        lines = strata[0].first(len(self._factors.sources))
        variances = np.column_stack(self._factors.variances(lines, residual, scales))
        fixed = (model.offsets + team.fixed * scales.mean()) / model.design.scales
        draws = self._values(team, variances, fixed) | summaries(lines, residual, scales)
        draws["environment_correlation"] = draws["environment_correlation"].astype(np.float32)
        common = lines.loadings * np.sqrt(sum(lines.spreads))[:, None]
        whole = (draws["environment_variance"] / scales**2).sum(axis=1, keepdims=True)
        draws["factor_share"] = np.linalg.eigvalsh(common.mT @ common)[:, ::-1] / whole
        theta = variances / model.variance_unit
        draws |= {"variances": variances, "theta": theta, "point": theta}
        draws["main_variances"] = variances[:, self._identified]
        return draws | self._noise(team, variances)

    def _values(self, team: Team, variances: np.ndarray, fixed: np.ndarray) -> Draws:
        """Those of `LineValues`, the additive part of the deviations, and any responses."""
        state, rng, layout, tested = team.lines, team.rng, self._model.layout, len(self._scales)
        covariates, loadings = self._factors.covariates, state.loadings
        new = loadings.mean[:, None] + covariates.values[tested:] @ loadings.slopes
        every = np.hstack([loadings.values, new + rng.standard_normal(new.shape)])
        known = self._scales * team.scales
        chosen = rng.integers(tested, size=new.shape[:2])
        scales = np.hstack([known, np.take_along_axis(known, chosen, axis=1)])
        tables, all_scores = [], 0
        for place in range(len(state.scores.parts)):
            scores, specific = self._lines.parts(state, place, rng)
            table = every @ scores
            table[:, :tested] += specific
            if new.size and (pool := state.specifics.variances.get(place)):
                logs = rng.normal(pool.level, pool.spread, new.shape[:2])
                table[:, tested:] += self._lines.prior(place, np.exp(logs), rng)
            tables.append(table * scales[..., None])
            all_scores = all_scores + scores
        means, count = (
            [own[:, :tested].mean(axis=1, keepdims=True) for own in tables],
            len(layout.centre),
        )
        parts, deviations = {}, []
        for term, table, mean in zip(self._factors.sources, tables, means, strict=False):
            parts[term.name] = mean[..., :count]
            deviations.append(table[..., :count] - parts[term.name])
        whole = sum(deviations)
        effects = Effects(variances, fixed, [parts.get(t.name, whole) for t in layout.kernel_terms])
        each = zip(self._factors.sources, deviations, strict=True)
        more: dict[str, Any] = {
            "environment_additive": sum(own for term, own in each if term.additive)
        }
        if covariates.names:
            slopes = loadings.slopes * known.mean(axis=1)[:, None, None] / covariates.sds[:, None]
            more["covariate_response"] = slopes @ np.asarray(all_scores)[..., :count]
        more = {
            name: np.float32(own - (own @ layout.centre)[..., None]) for name, own in more.items()
        }
        if (overall := np.sum(means, axis=0)[:, 0]).shape[1] > count:
            more[OTHERS] = overall[:, count:] - overall[:, :count] @ layout.centre[:, None]
        return self._line_values(effects, rng) | more

    def _noise(self, team: Team, variances: np.ndarray) -> Draws:
        terms, scales = self._model.terms, self._scales * team.scales
        untested = len(self._factors.covariates.untested)
        each, trend = [team.residual.values], 0 * team.errors
        for state in team.strata[1:]:
            each.append(state.specifics.variances[0].values * state.present)
            trend += state.slots.on_records(state.values)
        of_plots = np.float32(
            np.stack([trend, team.errors], 1) * scales[:, None, self._structure.column]
        )
        layout = np.stack(each, axis=2) * scales[..., None] ** 2
        both = np.stack([layout[..., 0], layout[..., 1:].sum(axis=2)])
        others = both.mean(axis=2, keepdims=True).repeat(untested + 1, axis=2)
        noise, new = np.concatenate([both, others], axis=2)
        new[:, -1] += variances @ [t.scale * (not (t.per_line or t.residual)) for t in terms]
        return {"noise": noise, "new": new, "layout_variance": layout, "of_plots": of_plots}
