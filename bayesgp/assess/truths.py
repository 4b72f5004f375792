"""Simulating a trait on a model's own design, as the model assumes it or otherwise."""

import numpy as np

from bayesgp.inference.effects import LineTerms
from bayesgp.model.generate import draw_records
from bayesgp.model.mixed import MixedModel


def simulate_truth(
    model: MixedModel,
    variances: np.ndarray,
    rng: np.random.Generator,
    qtl: int | None = None,
    error_df: float | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Records, and `LineTerms` × lines of true values, for these σ². The fixed effects are zero:
    under their flat prior, no error of estimation depends on them.

    With `qtl`, the additive marker terms come from that many markers in all, and each is scaled to
    explain σ² × scale among the phenotyped lines. With `error_df`, the residuals are Student's t,
    scaled to the same variance.
    """
    layout, genome, terms = model.layout, model.genome, LineTerms(model)
    names = [term.name for term in model.terms]
    recipes = [recipe for recipe in genome.recipes if recipe.kind == "additive"] if qtl else []
    residual = np.array([term.kind == "residual" and bool(error_df) for term in model.terms])
    normal = ~residual & ~np.isin(names, [recipe.name for recipe in recipes])
    (records,), drawn = draw_records(layout, (variances * normal)[None], rng)
    values = {name: own[0, 0] for name, own in drawn.items()}
    for position, recipe in enumerate(recipes):
        assert qtl
        markers, place = genome.sets[recipe.products[0][0]], names.index(recipe.name)
        count = np.clip((qtl + position) // len(recipes), 1, len(markers))
        loci = rng.choice(markers, count, replace=False)
        own = genome.coding.centred(genome.genotypes.dosage, loci) @ rng.standard_normal(count)
        size = max(own[layout.phenotyped].var(), 1e-12)
        values[recipe.name] = own * np.sqrt(variances[place] * model.terms[place].scale / size)
        records += values[recipe.name][layout.line]
    if error_df:
        size = variances[residual][layout.group] / layout.weight * (error_df - 2) / error_df
        records += np.sqrt(size) * rng.standard_t(error_df, len(records))
    parts = np.zeros((len(terms.names) - 2, len(genome.lines)))
    for position, (term, place) in enumerate(zip(terms.random, terms.places, strict=True)):
        uncalled = np.sqrt(variances[place] * genome.uncalled.get(term.name, 0))
        parts[position] = values[term.name] + uncalled * rng.standard_normal(len(genome.lines))
    return records, terms.sums @ (parts - (parts @ layout.centre)[:, None])
