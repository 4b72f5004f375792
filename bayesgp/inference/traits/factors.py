"""The posterior of a joint model with factors, in the draws that any joint fit has."""

import numpy as np
import pandas as pd

from bayesgp.inference.chains import Chains, Draws, Settings, draw_conditionals, end_to_end
from bayesgp.inference.factors.gibbs import FactorPosterior, Team
from bayesgp.inference.line_values import LineTerms
from bayesgp.inference.loo import LeaveOneOut
from bayesgp.inference.traits.effects import JointValues
from bayesgp.inference.traits.estimate import term_weights
from bayesgp.model.traits.covariances import correlations_of
from bayesgp.solvers.traits.joint import JointModel


class TraitPosterior(FactorPosterior):
    """See `Sampler`. The genetic variances and correlations must reach the whole ESS."""

    watched = (("genetic", 1), ("theta", 0.25), ("fixed", 0.25), ("values", 0.25))

    def __init__(self, model: JointModel, rng: np.random.Generator) -> None:
        self._model, self._values = model, JointValues(model)
        structure, self._scales = model.factor_model.on(model)
        each = len(model.traits) * len(model.genome.lines) * (2 * len(model.terms) + 2)
        super().__init__(structure, each + 8 * model.covariances.size, rng)

    def leave_one_out(self, settings: Settings) -> Chains:
        """Given θ the records are normal, so the unstructured model's algebra serves."""
        chains, model = self.everything(settings), self._model
        thetas = chains.draws["theta"]
        conditional = LeaveOneOut(model, model.likelihood)
        blocks = draw_conditionals(conditional, np.vstack([*thetas]), self._rng, settings.block)
        for name, rows in end_to_end(blocks).items():
            chains.draws[name] = rows.reshape(*thetas.shape[:2], *rows.shape[1:])
        return chains

    def _named(self, chains: Chains) -> None:
        del chains.draws["genetic"]

    def _keep(self, team: Team) -> Draws:
        model, state, rng, scales = self._model, team.lines, team.rng, self._scales
        matrices = model.factor_model.matrices(model, *team.parameters, scales)
        theta = model.covariances.entries(np.stack(matrices, axis=1))
        tables = []
        for place, term in enumerate(model.terms[: len(state.scores.parts)]):
            scores, specific = self._lines.parts(state, place, rng)
            table = state.loadings.values @ scores + specific
            if term.residual:  # a line's one plot, where it has one
                table += self._errors(team)
            tables.append((table * scales[:, None]).astype(np.float32))
        if len(tables) == len(model.layout.kernel_terms) and self._values.needs_own:
            tables.append(self._errors(team) * scales[:, None])
        sizes = np.repeat(scales, [len(part.offsets) for part in model.parts])
        draws = self._values(theta, team.fixed[:, : len(sizes)] * sizes, tables, rng)
        genetic = np.tensordot(term_weights(model.terms, "genetic"), matrices, 1)
        judged = np.tril(correlations_of(genetic), -1) + genetic * np.eye(len(scales))
        variances = (theta * model.theta_units)[:, model.variance_places]
        return draws | {"theta": theta, "point": theta, "variances": variances, "genetic": judged}

    def _errors(self, team: Team) -> np.ndarray:
        """Chains × traits × lines of the residual's specific part, for a plot with no record."""
        shape = (*team.residual.logs.shape, len(self._model.genome.lines))
        return np.sqrt(team.residual.values)[..., None] * team.rng.standard_normal(shape)


def of_one_trait(model: JointModel, chains: Chains, place: int) -> Chains:
    """Joint `chains` as those of the model of the trait at `place` among `parts`. Its residual has
    all that is not genetic, which is right for lines with no record of any trait."""
    draws, part, terms = chains.draws, model.parts[place], LineTerms(model)
    own = [terms.names.index(name) for name in LineTerms(part).names]
    values, offset = draws["values"][:, :, place, own], draws["offset"][:, :, place, own[:-2]]
    means = values @ part.layout.centre
    genetic, variances = (
        np.array([term.genetic for term in model.terms]),
        draws["variances"][:, :, place],
    )
    rest = variances @ ([term.scale for term in model.terms] * ~genetic)
    start = sum(len(earlier.offsets) for earlier in model.parts[:place])
    of_trials = {}
    if model.held:
        scale, *sizes, laid_out = model.held[place].new_plots(pd.Series(part.layout.environments))
        noise = variances * [term.scale for term in model.terms] * ~genetic
        of_trials["trial_scale"] = np.broadcast_to(scale, (*rest.shape, len(scale)))
        of_trials["trial_residual"] = (
            noise @ model.by_term(np.square(sizes)) + laid_out
        ) * scale**2
    return Chains(
        of_trials
        | {
            "values": values - means[..., None],
            "offset": offset + means[..., :-2],
            "variances": np.dstack([variances[..., genetic], rest]),
            "fixed": draws["fixed"][..., start : start + len(part.offsets)],
        }
    )
