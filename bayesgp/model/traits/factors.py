"""Many traits as a factor structure, with a column for each.

Lines, cells and plots each have factors of their own. Terms of the same things share theirs, so
where a line has one plot, a factor has a part that markers explain and a residual part. Each term's
matrix is then Λ diag(h) Λ' + diag(ψ), and the model is otherwise the unstructured one.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from bayesgp.data.traits import TRAIT
from bayesgp.errors import InputError
from bayesgp.model.factors.prior import (
    FactorPrior,
    StratumParameters,
    in_pymc,
    laws_of_traits,
    parameters_of,
)
from bayesgp.model.factors.structure import Source, Stratum, Structure

MOST_FACTORS = 12
_MORE_IF_SHARED = 4
_FOR_ERRORS = 0.6  # factors to a trait, since many plots show every residual correlation


class TraitFactors:
    """The factor structure of a joint `model`. `places` has each term's stratum and source; that of
    the residual is absent where no plot has two traits."""

    def __init__(self, model: Any) -> None:
        layout, traits = model.layout, len(model.traits)
        by_term = [layout.line] * len(layout.kernel_terms) + [layout.cell] * layout.cell_term
        by_term += [np.arange(len(layout.line))] * int(model.covariances.full[-1])
        groups: list[tuple[np.ndarray, list[Source]]] = [(layout.line, [])]
        self.places, multiples = [], [None]
        each = zip(model.terms, by_term, model.by_term(model.sizes[1:]), strict=False)
        for term, place, sizes in each:
            source = Source(term.name, specific=False) if term.residual else Source.of(term)
            taken = not source.among and not all(own.among for own in groups[0][1])
            if taken and term in layout.kernel_terms:
                raise InputError(f"Independent lines leave nothing for {term.name}. Leave it out.")
            multiple = sizes if model.unequal and term not in layout.kernel_terms else None
            if taken or multiple is not None or len(np.unique(place)) > len(layout.phenotyped):
                groups.append((place, []))
                multiples.append(multiple)
                self.places.append((len(groups) - 1, 0))
            else:
                self.places.append((0, len(groups[0][1])))
            groups[self.places[-1][0]][1].append(source)
        strata, self._laws = [], laws_of_traits(traits)
        for number, (place, sources) in enumerate(groups):
            size = int(place.max()) + 1 if number else len(layout.centre)
            errors = sources[-1].name == model.terms[-1].name
            most = max(MOST_FACTORS, round(_FOR_ERRORS * traits * errors))
            count = min(traits, most) + _MORE_IF_SHARED * (len(sources) > 1)
            name, none = sources[0].name if number else "line", np.empty((traits, 0))
            trial = layout.environment[np.unique(place, return_index=True)[1]] if number else None
            stratum = Stratum(name, place[model.plot], size, (*sources,), count, none)
            strata.append(replace(stratum, group=trial, multiple=multiples[number]))
        self._strata = tuple(strata)

    def on(self, model: Any) -> tuple[Structure, np.ndarray]:
        """The structure of this `model` or of a copy, and each trait's unit in standard ones."""
        trait, scales = model.table[TRAIT].to_numpy(), np.sqrt(model.prior_scale / model.units)
        values, weight, known = model.residuals / scales[trait], model.sizes[2] ** -2, []
        for scale, (places, products, _) in zip(scales, model.known, strict=False):
            units = np.append(np.full(len(places) - 1, scale), 1)
            known.append((places[:-1], products * np.outer(units, units)))
        structure = Structure(values, trait, weight, model.columns, self._strata, self._laws)
        return replace(structure, known=tuple(known)), scales

    def matrices(
        self, model: Any, strata: list[StratumParameters], residual: Any, scales: np.ndarray
    ) -> list[Any]:
        """Each term's, in standard units, from parameters in numbers or in PyMC."""
        each = [own.covariances for own in strata]
        found = [each[stratum][source] for stratum, source in self.places]
        found += [0] * (len(model.terms) - len(found))
        found[-1] = found[-1] + residual[..., None] * np.eye(len(scales))
        pairs = zip(found, model.terms, strict=True)
        return [matrix * np.outer(scales, scales) / term.scale for matrix, term in pairs]


class TraitPrior(FactorPrior):
    """The prior of a joint `model` with factors, in place of `JointPrior`."""

    def __init__(self, model: Any) -> None:
        structure, self._scales = model.factor_model.on(model)
        self._model = model
        super().__init__(structure, self._entries)

    def variables(self) -> Any:
        """Inside a `pm.Model`: make the variables, and give θ in the traits' own units."""
        import pymc as pm
        import pytensor.tensor as pt

        model, dims = self._model, ("term", "trait", "other_trait")
        pm.modelcontext(None).add_coords({"trait": model.traits, "other_trait": model.traits})
        matrices = pt.stack(self._matrices(*parameters_of(self._structure, in_pymc)))
        sds = pt.sqrt(pt.diagonal(matrices, axis1=1, axis2=2))
        pm.Deterministic("correlation", matrices / sds[:, None] / sds[:, :, None], dims=dims)
        matrices *= np.sqrt(np.outer(model.units, model.units))
        return model.covariances.entries(pm.Deterministic("covariance", matrices, dims=dims))

    def _matrices(self, strata: list[StratumParameters], residual: Any) -> list[Any]:
        return self._model.factor_model.matrices(self._model, strata, residual, self._scales)

    def _entries(self, strata: list[StratumParameters], residual: np.ndarray) -> list[np.ndarray]:
        return [self._model.covariances.entries(np.stack(self._matrices(strata, residual), 1))]
