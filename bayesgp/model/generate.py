"""Simulating terms and records from a model."""

import numpy as np

from bayesgp import cores
from bayesgp.model.terms import Layout, Term

OWN_PART = "own_part"


def own_place(layout: Layout) -> int | None:
    """The place in θ of the noise term that is really a line's own part, or None.

    That is the residual of BLUEs, whose errors have a term of their own, and `line_by_environment`
    where there is only one environment.
    """
    first = len(layout.kernel_terms)
    if any(term.kind == "known_error" for term in layout.terms):
        return first if len(layout.terms) == first + 1 and (layout.weight == 1).all() else None
    return first if layout.cell_term and len(layout.environments) == 1 else None


def prepare_roots(terms: list[Term], dtype: type = np.float64) -> None:
    """Factorise each kernel once, before threads that draw from it would each do so."""
    cores.spread(lambda term: term.kernel and term.kernel.root(dtype), terms)


def draw_term(
    layout: Layout,
    term: Term,
    variances: np.ndarray,
    rng: np.random.Generator,
    dtype: type = np.float64,
) -> np.ndarray:
    """For each variance, a prior draw of a kernel term: draws × environments × genotyped lines.

    The middle axis has length one unless the term differs between environments.
    """
    assert term.kernel is not None
    root, nugget = term.kernel.root(dtype), term.kernel.nugget
    copies = len(layout.environments) if term.kind == "marker_by_environment" else 1
    count = len(variances) * copies
    values = rng.standard_normal((count, root.shape[1]), dtype=root.dtype) @ root.T
    if nugget:
        values += nugget**0.5 * rng.standard_normal(values.shape, dtype=root.dtype)
    values = values.reshape(len(variances), copies, -1)
    values *= np.sqrt(variances, dtype=root.dtype)[:, None, None]
    return values


def at_units(layout: Layout, values: np.ndarray) -> np.ndarray:
    """A term's values at the likelihood's units."""
    if values.shape[1] == 1:
        return values[:, 0].take(layout.unit_line, axis=1)
    return values[:, layout.unit_environment, layout.unit_line]


def draw_records(
    layout: Layout, variances: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """For each row of `variances`: the random part of every record, and by name the values of each
    kernel term and of any own part, shaped as by `draw_term`."""
    count, kernels = len(variances), len(layout.kernel_terms)
    residual = variances[:, kernels + layout.cell_term :][:, layout.group] / layout.weight
    records = np.sqrt(residual) * rng.standard_normal(residual.shape)
    terms = {}
    if (place := own_place(layout)) is not None:
        own = np.sqrt(variances[:, [place]]) * rng.standard_normal((count, len(layout.centre)))
        terms[OWN_PART] = own[:, None]
        records = own[:, layout.line] + records * layout.cell_term  # else it is the residual
    elif layout.cell_term:
        cells = rng.standard_normal((count, layout.cell.max() + 1))
        records += np.sqrt(variances[:, [kernels]]) * cells[:, layout.cell]
    for term, variance in zip(layout.kernel_terms, variances.T, strict=False):
        terms[term.name] = draw_term(layout, term, variance, rng)
        records += at_units(layout, terms[term.name])[:, layout.unit]
    return records, terms
