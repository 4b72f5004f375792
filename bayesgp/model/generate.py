"""Simulating terms and records from a model."""

import numpy as np

from bayesgp import cores
from bayesgp.model.layout import OWN_PART, Layout
from bayesgp.terms.term import Term


def prepare_roots(terms: list[Term], dtype: type = np.float64) -> None:
    """Factorise each kernel once, before threads that draw from it would each do so."""
    cores.spread(lambda term: term.kernel.root(dtype), terms)


def draw_term(
    layout: Layout,
    term: Term,
    variances: np.ndarray,
    rng: np.random.Generator,
    dtype: type = np.float64,
) -> np.ndarray:
    """For each variance, a prior draw of a kernel term: draws × copies × genotyped lines.

    A term has one copy, unless it is independent `within` environments or other levels.
    """
    copies = layout.unit_level(term).max() + 1
    values = term.kernel.draws(len(variances) * copies, rng, dtype).reshape(
        len(variances), copies, -1
    )
    values *= np.sqrt(variances, dtype=values.dtype)[:, None, None]
    return values


def at_units(layout: Layout, term: Term, values: np.ndarray) -> np.ndarray:
    """A term's values at the likelihood's units."""
    if values.shape[1] == 1:
        return values[:, 0].take(layout.unit_line, axis=1)
    return values[:, layout.unit_level(term), layout.unit_line]


def draw_records(
    layout: Layout, variances: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """For each row of `variances`: the random part of every record, and by name the values of each
    kernel term and of any own part, shaped as by `draw_term`."""
    count, kernels = len(variances), len(layout.kernel_terms)
    residual = variances[:, kernels + layout.cell_term :][:, layout.group] / layout.weight
    records = np.sqrt(residual) * rng.standard_normal(residual.shape)
    terms = {}
    if (place := layout.own_place) is not None:
        own = np.sqrt(variances[:, [place]]) * rng.standard_normal((count, len(layout.centre)))
        terms[OWN_PART] = own[:, None]
        records = own[:, layout.line] + records * layout.cell_term  # else it is the residual
    elif layout.cell_term:
        cells = rng.standard_normal((count, layout.cell.max() + 1))
        records += np.sqrt(variances[:, [kernels]]) * cells[:, layout.cell]
    for term, variance in zip(layout.kernel_terms, variances.T, strict=False):
        terms[term.name] = draw_term(layout, term, variance, rng)
        records += at_units(layout, term, terms[term.name])[:, layout.unit]
    return records, terms
