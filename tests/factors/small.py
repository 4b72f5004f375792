"""A factor structure small enough for importance sampling from its prior, with dense algebra."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from bayesgp.inference.factors.gibbs import Team
from bayesgp.inference.factors.lines import EveryLine
from bayesgp.inference.factors.strata import Prepared
from bayesgp.model.factors.prior import WITH_COVARIATES, laws_of_traits, parameters_of
from bayesgp.model.factors.structure import Source, Stratum, Structure

LINES, COLUMNS = 7, 3
LINK = 1.5  # times the difference of two trials' means is known to be 0.5, with an SD of 1


def kernel(rng, rank):
    root = rng.standard_normal((LINES, rank)) / rank**0.5
    matrix = root @ root.T
    return lambda places: matrix[np.ix_(places, places)]


def structure(traits, unequal=False):
    """Unbalanced, replicated and weighted records, with a line that has none. Environments have
    two kernels, one of them singular, heavy tails, a covariate and blocks. Traits have factors
    among cells and plots, in two trials. If those are `unequal`, each takes its own multiples of
    these, and some effects have a prior."""
    rng = np.random.default_rng(5)
    column = np.repeat(np.arange(COLUMNS), [8, 6, 7])
    line = rng.integers(LINES - 1, size=len(column))
    values = rng.standard_normal(LINES)[line] * np.array([1, 0.8, -0.5])[column]
    values += 0.5 * rng.standard_normal(len(line))
    design = np.column_stack([np.eye(COLUMNS)[column], rng.standard_normal(len(line))])
    none = np.empty((COLUMNS, 0))
    if traits:
        trial, number = np.arange(len(line)) % 2, np.arange(len(line)) // 2 % 2
        cells, cell = np.unique([line, trial], axis=1, return_inverse=True)
        plot = np.unique([cell, number], axis=1, return_inverse=True)[1]
        design = np.eye(2 * COLUMNS)[2 * column + trial]
        strata = (
            Stratum("line", line, LINES, (Source("G", kernel(rng, 9)),), 2, none),
            Stratum("cell", cell, cell.max() + 1, (Source("C"),), 2, none, group=cells[1]),
            Stratum("plot", plot, plot.max() + 1, (Source("R", specific=False),), 2, none),
        )
    else:
        sources = Source("G", kernel(rng, 3)), Source("H", kernel(rng, 9))
        sources += (Source("own", heavy=True),)
        block, covariates = 2 * column + np.arange(len(line)) % 2, np.array([[1.2], [0], [-1.2]])
        blocks = Source("block", lambda places: np.diag(1.0 * (places < 4)))
        strata = (
            Stratum("line", line, LINES, sources, 2, covariates, main=True),
            Stratum("block", block, 6, (blocks,), 0, none),
        )
    weight, laws = (
        rng.choice([0.5, 1, 2], len(line)),
        laws_of_traits(3) if traits else WITH_COVARIATES,
    )
    if not unequal:
        return Structure(values, column, weight, sparse.csr_array(design), strata, laws)
    each = zip(strata[1:], rng.uniform(0.5, 1.6, (2, 2, COLUMNS))[:, trial, column], strict=True)
    strata = strata[0], *(replace(stratum, multiple=own) for stratum, own in each)
    places = np.arange(2 * COLUMNS).reshape(COLUMNS, 2)
    known = tuple((own, np.outer([LINK, -LINK, 0.5], [LINK, -LINK, 0.5])) for own in places)
    return Structure(values, column, weight, sparse.csr_array(design), strata, laws, known)


def matrices(stratum, parameters):
    """Each source's G and K."""
    if stratum.factors:
        each = parameters.covariances
    else:
        each = [parameters.specific[0][..., None] * np.eye(COLUMNS)]
    every = np.arange(stratum.size)
    kernels = [own.among(every) if own.among else np.eye(stratum.size) for own in stratum.sources]
    return list(zip(each, kernels, strict=True))


def quantities(strata, residual):
    """Rows of each source's log variances, its first correlation, and the log residuals."""
    columns = [np.log(residual)]
    for parameters in strata:
        for matrix in parameters.covariances if parameters.spreads else ():
            variances = np.diagonal(matrix, axis1=1, axis2=2)
            columns += [
                np.log(variances),
                matrix[:, 0, 1:] / (variances[:, :1] * variances[:, 1:]) ** 0.5,
            ]
        if not parameters.spreads:
            columns.append(np.log(parameters.specific[0]))
    return np.hstack(columns)


def by_importance(own, count, rng):
    """The posterior means of the `quantities`, of the lines' values and of their squares; and the
    standard errors of those means."""
    strata, residual = parameters_of(own, lambda _, *shape: rng.standard_normal((count, *shape)))
    column, lines = own.column, own.strata[0]
    covariance = residual[:, column, None] * np.diag(1 / own.weight)
    for stratum, parameters in zip(own.strata, strata, strict=True):
        sizes = 1 if stratum.multiple is None else np.outer(stratum.multiple, stratum.multiple)
        for g, k in matrices(stratum, parameters):
            among = sizes * k[np.ix_(stratum.place, stratum.place)]
            covariance += g[:, column[:, None], column] * among
    pairs = matrices(lines, strata[0])
    cross = sum(g[:, :, None, column] * k[:, lines.place] for g, k in pairs)
    prior = sum(np.diagonal(g, axis1=1, axis2=2)[..., None] * np.diag(k) for g, k in pairs)
    for source, spreads in zip(lines.sources, strata[0].spreads, strict=True):
        if (
            source.heavy
        ):  # a tenth of the lines have three times the SD, and the mean variance stays
            g = strata[0].loadings * spreads[:, None] @ strata[0].loadings.mT
            extra = np.where(rng.random((count, 1, lines.size)) < 0.1, 9, 1) / 1.8 - 1
            across = g[:, :, None, column] * extra[..., None] * np.eye(lines.size)[:, lines.place]
            covariance, cross = covariance + across[:, column, lines.place], cross + across
            prior = prior + np.diagonal(g, axis1=1, axis2=2)[..., None] * extra
    design, values, more = own.design.toarray(), own.values, len(own.known)
    if more:  # what is known counts as further records
        design = np.vstack([design, np.kron(np.eye(COLUMNS), [LINK, -LINK])])
        values, cross = np.append(values, [0.5] * more), np.pad(cross, [(0, 0)] * 3 + [(0, more)])
        covariance = np.pad(covariance, [(0, 0), (0, more), (0, more)])
        covariance[:, -more:, -more:] = np.eye(more)
    contrasts = np.linalg.svd(design)[0][:, design.shape[1] :]
    root = np.linalg.cholesky(contrasts.T @ covariance @ contrasts)
    whiten = np.linalg.inv(root) @ contrasts.T
    white, cross = whiten @ values, cross.reshape(count, -1, len(values)) @ whiten.mT
    logs = -np.log(np.diagonal(root, axis1=1, axis2=2)).sum(axis=1) - np.vecdot(white, white) / 2
    means = np.matvec(cross, white)
    squares = means**2 + prior.reshape(count, -1) - np.vecdot(cross, cross)
    rows, weights = np.hstack([quantities(strata, residual), means, squares]), np.exp(logs)
    weights /= weights.sum()
    return weights @ rows, np.sqrt(weights**2 @ (rows - weights @ rows) ** 2)


def by_gibbs(own, chains, draws, rng, repeats=1):
    """The same from many short chains, whose means are independent."""
    prepared = [Prepared(own, stratum) for stratum in own.strata]
    prepared[0].repeats = repeats
    team, every, rows = Team(own, prepared, chains, rng).advance(60), EveryLine(prepared[0]), []
    for _ in range(draws):
        state = team.advance(4).lines
        parts = (every.parts(state, place, rng) for place in range(len(own.strata[0].sources)))
        values = sum(state.loadings.values @ scores + specific for scores, specific in parts)
        values = (values * team.scales[..., None]).reshape(chains, -1)
        rows.append(np.hstack([quantities(*team.parameters), values, values**2]))
    means = np.mean(rows, axis=0)
    return means.mean(axis=0), means.std(axis=0) / chains**0.5
