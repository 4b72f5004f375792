"""A model in words."""

from __future__ import annotations

from typing import TYPE_CHECKING

from bayesgp.errors import some

if TYPE_CHECKING:
    from bayesgp.model.mixed import MixedModel


def describe(model: MixedModel) -> str:
    """Records, lines, terms and priors."""
    layout, genome = model.layout, model.genome
    environments = len(layout.environments)
    where = f" in {environments:,} environments" if environments > 1 else ""
    markers = {r.name: len(genome.sets[r.products[0][0]]) for r in genome.recipes}
    width = max(len(term.name) for term in model.terms)
    lines = [
        f"{model.name} model of {model.trait}",
        f"Data:   {len(model.records):,} records{where} on {len(layout.phenotyped):,} of "
        f"{len(genome.lines):,} genotyped lines; {len(genome.coding.columns):,} markers",
        f"Fixed:  {some(model.design.names, 8)} (flat prior, integrated out)",
        "Terms:",
    ]
    for term in model.terms:
        detail = term.kind.replace("_", " ")
        if term.kind == "additive" and term.name in markers:
            detail += f", {markers[term.name]:,} markers"
        lines.append(f"  {term.name:<{width}}  {detail}")
    priors = ["custom"] if model.extras.prior == "custom" else model.prior.describe()
    return "\n".join([*lines, "Priors:", *(f"  {prior}" for prior in priors)])
