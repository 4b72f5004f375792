"""Draws of every trait's fixed effects and line values, given the covariance matrices.

As for one trait, β comes first and the terms follow by Matheron's rule: a prior draw, plus
(G_l ⊗ K_l) V⁻¹(data - simulated data). This is how a trait borrows from the others.
"""

from contextlib import suppress

import numpy as np

from bayesgp.inference.chains import Draws
from bayesgp.inference.line_values import LineValues
from bayesgp.model.generate import draw_term, prepare_roots
from bayesgp.model.layout import OWN_PART
from bayesgp.model.traits.covariances import matrix_power
from bayesgp.solvers.traits.joint import JointModel
from bayesgp.solvers.traits.likelihood import JointLikelihood, JointSolution


class JointConditional:
    """Completes rows of θ with `loglik` and the draws of `JointValues`."""

    def __init__(self, model: JointModel, likelihood: JointLikelihood) -> None:
        self._model, self._likelihood, self._values = model, likelihood, JointValues(model)
        prepare_roots(model.layout.kernel_terms, np.float32)

    def __call__(self, thetas: np.ndarray, rng: np.random.Generator) -> Draws:
        model, layout, count = self._model, self._model.layout, len(thetas)
        matrices = model.covariances.matrices(thetas).swapaxes(0, 1)
        roots, traits = matrix_power(matrices, 0.5).astype(np.float32), len(model.traits)
        shape, ones = (count, traits, -1), np.ones(count * traits)
        drawn = [
            root @ draw_term(layout, term, ones, rng, np.float32).reshape(shape)
            for term, root in zip(layout.kernel_terms, roots, strict=False)
        ]
        simulated = np.sum(drawn, axis=0)[:, :, layout.unit_line].mT
        loglik, betas = np.full(count, -np.inf), np.zeros((count, model.stacked.data.shape[1] - 1))
        duals, own = np.zeros((2, *drawn[0].shape), np.float32)

        def condition(some: int | slice) -> None:
            at, by_kind = self._likelihood.solve(thetas[some]), self._likelihood.patterns.by_kind
            loglik[some] = at.value
            betas[some] = at.beta + np.vecmat(rng.standard_normal(at.beta.shape), at.beta_root)
            root, means = matrix_power(at.noise.precision, 0.5), at.noise.means
            normal = rng.standard_normal(simulated[some].shape)
            mixing = np.insert(-betas[some], betas.shape[1], 1, axis=-1)
            gap = np.matvec(means.reshape(*means.shape[:-3], -1, means.shape[-1]), mixing)
            gap = gap.reshape(normal.shape) - simulated[some]
            gap -= by_kind(
                at.noise.variance[..., self._likelihood.patterns.examples, :, :] @ root, normal
            )
            dual = at.factor.solve(gap[..., None].astype(np.float32))[..., 0]
            duals[some][..., layout.unit_line] = dual.mT
            if self._values.needs_own:
                own[some] = self._own_parts(at, by_kind(root, normal) + dual, rng).mT

        step = self._likelihood.at_once
        for start in range(0, count, step):
            if step > 1:
                with suppress(np.linalg.LinAlgError):
                    condition(slice(start, start + step))
                    continue
            for one in range(start, min(start + step, count)):
                with suppress(np.linalg.LinAlgError):  # its likelihood stays zero
                    condition(one)
        for term, values, matrix in zip(layout.kernel_terms, drawn, matrices, strict=False):
            moved = (matrix.astype(np.float32) @ duals).reshape(-1, duals.shape[2])
            values += term.kernel.times(moved).reshape(shape)
        fixed = betas[:, : len(model.offsets)]  # the rest are the layout's
        return self._values(thetas, fixed, [*drawn, own], rng) | {"loglik": loglik}

    def _own_parts(
        self, at: JointSolution, pull: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """Lines × traits: what a line's records share, in a single environment, beyond its kernels.
        With O its covariance and `pull` D times a line's mean noise, it is N(O·`pull`, O - ODO)."""
        layout, by_kind = self._model.layout, self._likelihood.patterns.by_kind
        shared = at.matrices[..., len(layout.kernel_terms), :, :]
        normal = rng.standard_normal((*pull.shape[:-2], len(layout.centre), pull.shape[-1]))
        effects = normal @ matrix_power(shared, 0.5)
        each = shared[..., None, :, :]
        root = matrix_power(each - each @ at.noise.precision @ each, 0.5)
        spread = by_kind(root, normal[..., layout.unit_line, :])
        effects[..., layout.unit_line, :] = pull @ shared + spread
        return effects


class JointValues:
    """Turns a joint `model`'s effects into the draws of `LineValues`, with a trait axis in each.
    `fixed` has the traits' coefficients end to end."""

    def __init__(self, model: JointModel) -> None:
        self._model = model
        self._values = [LineValues(model.trait_model(k)) for k in range(len(model.traits))]
        self._terms, self._columns = self._values[0].terms, model.genome.fixed_columns()[0]
        self._sizes = np.sqrt(model.units)[:, None].astype(np.float32)
        complete = all(part.layout.centre.all() for part in model.parts)
        self._untested = model.by_environment and not complete
        self._ends = np.cumsum([len(part.offsets) for part in model.parts])
        self.needs_own = self._untested or OWN_PART in self._terms.names

    def __call__(
        self,
        thetas: np.ndarray,
        betas: np.ndarray,
        tables: list[np.ndarray],
        rng: np.random.Generator,
    ) -> Draws:
        """All in standard units. `tables` has draws × traits × lines of each kernel term and, if it
        `needs_own`, of what else a line's records share."""
        model = self._model
        matrices = model.covariances.matrices(thetas).swapaxes(0, 1)
        roots = matrix_power(matrices, 0.5).astype(np.float32)
        sizes = np.sqrt(model.units).repeat(np.diff(self._ends, prepend=0))
        fixed = (model.offsets + betas * sizes) / model.design.scales
        by_trait = np.split(fixed, self._ends[:-1], axis=1)
        parts = [values * self._sizes for values in tables[: len(self._terms.random)]]
        of_fixed = map(LineValues.of_fixed, self._values, by_trait)
        parts += [np.stack(each, axis=1) for each in zip(*of_fixed, strict=True)]
        draws = self._values[0].assemble(parts, self._uncalled(roots, by_trait, rng))
        if self._untested:
            own = tables[-1]
            if model.layout.cell_term:  # else a line's own part is the residual
                own = own + roots[-1] @ rng.standard_normal(own.shape, np.float32)
            draws["record"] = self._records(draws, by_trait) + own * self._sizes
        return draws | {"fixed": fixed}

    def _records(self, draws: Draws, fixed: list[np.ndarray]) -> np.ndarray:
        """The kernels' and the fixed effects' part of a record in each environment, at the average
        of any covariates."""
        parts = [place for place, name in enumerate(self._terms.names[:-2]) if name != OWN_PART]
        records = (draws["values"][:, :, parts] + draws["offset"][:, :, parts, None]).sum(axis=2)
        for place, (part, own) in enumerate(zip(self._model.parts, fixed, strict=True)):
            at_mean = sum(each[:, part.line].mean(1) for each in self._values[place].of_fixed(own))
            records[:, place] += (own[:, 0] - at_mean)[:, None]
        return records

    def _uncalled(
        self, roots: np.ndarray, fixed: list[np.ndarray], rng: np.random.Generator
    ) -> np.ndarray | None:
        """Draws × traits × parts × lines of the noise for missing calls, which traits share."""
        if not self._values[0].has_uncalled:
            return None
        terms, diagonals = self._terms, self._model.layout.uncalled
        shape = len(fixed[0]), len(fixed), len(self._columns)
        noise = np.zeros((*shape[:2], len(terms.names) - 2, shape[2]), np.float32)
        for position, term in enumerate(terms.random):
            if term.name in diagonals:
                correlated = roots[position] @ rng.standard_normal(shape, np.float32)
                noise[:, :, position] = correlated * self._sizes * np.sqrt(diagonals[term.name])
        calls = rng.standard_normal((shape[0], *self._columns.shape))
        calls *= np.sqrt(self._values[0].fixed_uncalled)
        for place, (values, own) in enumerate(zip(self._values, fixed, strict=True)):
            for position, loadings in enumerate(values.terms.loadings, len(terms.random)):
                noise[:, place, position] = np.matvec(calls, own @ loadings)
        return noise
