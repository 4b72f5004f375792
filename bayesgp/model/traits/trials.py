"""The trials of a joint model. Their own parameters are held where each trait alone puts them.

For one trait in the trial t, with the lines' values g, the cells' c and the plots' e,

    y = mean_t + s_t (g + Xβ + a_t c + b_t e + W_t u),      u ~ N(0, I).

The scale s and the sizes a and b have geometric means of 1 over the typical trials. W_t W_t' is the
covariance of the layout's effects about their mean. It keeps the directions in which a plot varies
clearly more than in the rest, and the rest count as residual (Tipping and Bishop 1999).

Plots of lines without genotypes have no other trait to borrow from. So all that they say is one
fixed matrix of cross-products, of the trials' means, the other fixed effects and u.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import sparse

from bayesgp.linalg.matrices import members_of
from bayesgp.model.definition import Definition
from bayesgp.model.field_covariance import TREND
from bayesgp.model.trial_prior import CELLS, RESIDUAL

type Estimate = tuple[Sequence[Sequence[float]], float]
"""In standard units: the logs of trials × terms, and of the ungenotyped lines' variance."""

_CLEARLY = 1.5  # a direction's variance, over the residual's


class HeldTrials:
    """Those of one trait's `own` model, at an `estimate`. `cell_term` is the joint model's.

    Attributes
    ----------
    sizes
        Rows over the trials of s, a and b.
    effects
        Plots × effects of W, in the trait's units.
    noise
        What takes the variances of c and e to their means over the typical plots, without the
        layout's share of e.
    """

    def __init__(self, own: Definition, estimate: Estimate | None, cell_term: bool) -> None:
        self.own, self.estimate, self.trial = own, estimate, own.layout.environment
        self.sizes, self.noise = np.ones((3, 1)), np.ones(2)
        self.effects = sparse.csr_array((len(self.trial), 0))
        if not (trials := own.trials) or estimate is None:
            return
        of, logs = own.trial_variables, np.array(estimate[0])
        self._values = np.exp(of.common(logs) + of.log_units)
        roots, rough = zip(*map(self._layout, range(len(logs))), strict=True)
        self.effects = sparse.block_diag(roots, "csr")[np.argsort(np.concatenate(trials.rows))]
        self.effects = sparse.csr_array(self.effects)
        residual, cell = self._values[:, 0], self._values[:, 1] * trials.cell_term
        self._noise = cell, residual + rough
        plain = residual + cell * (not cell_term)
        both = np.stack([cell if trials.cell_term else plain + rough, plain + rough])
        typical = np.exp(np.log(both) @ of.typical)
        self.sizes = np.vstack([self._values[:, -1], np.sqrt(both / typical[:, None])])
        plots = np.bincount(trials.trial) * trials.typical
        self.noise = np.average([both[0], plain], axis=1, weights=plots) / typical

    @cached_property
    def design(self) -> sparse.csr_array:
        """The trait's X, with all but the trials' means multiplied by the scales."""
        means, matrix = len(self.sizes[0]), self.own.design.matrix
        scaled = matrix[:, means:] * self.sizes[0, self.trial, None]
        return sparse.hstack([matrix[:, :means], scaled], format="csr")

    def new_plots(self, environments: pd.Series) -> np.ndarray:
        """Rows of s, a and b, and of the layout's variance over s², for plots in unknown places.
        An unseen trial is a typical one."""
        squares = self.effects[: len(self.trial)].power(2).sum(axis=1)
        layout = np.bincount(self.trial, squares) / np.bincount(self.trial)
        table = np.c_[np.vstack([self.sizes, layout]), [1, 1, 1, layout.mean()]]
        return table[:, pd.Index(self.own.layout.environments).get_indexer(environments)]

    def known(self, offsets: np.ndarray | None, size: float) -> tuple[np.ndarray, float]:
        """The cross-products of [X W y] that u's prior gives and, with the `offsets` that y lacks,
        the ungenotyped plots too; and those plots' constant in -2 log L. They get a mean of their
        own. `size` is the standard unit of y."""
        from scipy.sparse.linalg import splu

        fixed, trials = len(self.own.offsets), self.own.trials
        prior = np.diag(np.r_[np.zeros(fixed), np.ones(self.effects.shape[1]), 0])
        if offsets is None or not (trials and self.estimate and len(trials.ungenotyped)):
            return prior, 0.0
        rows = np.flatnonzero(trials.other >= 0)
        trial, scale = trials.trial[rows], self.sizes[0, trials.trial[rows]]
        design = sparse.hstack([trials.sums.T.tocsr()[rows] / scale[:, None], trials.fixed[rows]])
        values = (trials.values[rows] / scale - design @ offsets)[:, None]
        data = sparse.hstack([design, self.effects[rows] / size, values / size], format="csr")
        cell, residual = (own[trial] / size**2 for own in self._noise)
        line = np.exp(self.estimate[1]) * self.own.variance_unit / size**2
        cells = np.unique(trials.cell[rows], return_inverse=True)[1]
        random = [members_of(trials.other[rows]) * line**0.5, members_of(cells) * cell**0.5]
        random = sparse.vstack([*random, np.ones((1, len(rows)))], format="csr")
        weighed, ridge = random / residual, np.append(np.ones(random.shape[0] - 1), 0)
        factor = splu(sparse.csc_array(weighed @ random.T + sparse.diags_array(ridge)))
        across = (weighed @ data).toarray()
        products = (data.T / residual @ data).toarray() - across.T @ factor.solve(across)
        constant = np.log(abs(factor.U.diagonal())).sum() + np.log(residual * scale**2).sum()
        return prior + products, constant + (len(rows) - 1) * np.log(2 * np.pi * size**2)

    def table(self) -> pd.DataFrame:
        """`environment`, and what is held there. Variances are in the trial's own units."""
        if not (trials := self.own.trials):
            return pd.DataFrame({"environment": self.own.layout.environments, "scale": 1.0})
        own = self._values[:, :-1] * self._values[:, -1:] ** trials.powers
        table = pd.DataFrame(np.where(trials.has, own, np.nan), columns=trials.terms)
        table.insert(0, "scale", self.sizes[0])
        table.insert(0, "environment", trials.names)
        return table.assign(flag=trials.flags, typical=trials.typical)

    def _layout(self, number: int) -> tuple[sparse.csr_array, float]:
        """One trial's W, and the variance that the other directions add to its residual."""
        trials, values = self.own.trial_variables.trials, self._values[number]
        covariance, rows = trials.covariances[number], trials.rows[number]
        if TREND in covariance.variances:
            parts = covariance.derivatives(np.log(values[trials.columns[number]]))
            each = zip(covariance.variances, parts, strict=False)
            matrix = np.sum([part for name, part in each if name not in (RESIDUAL, CELLS)], axis=0)
            matrix -= matrix.mean(axis=0)
            sizes, axes = np.linalg.eigh(matrix - matrix.mean(axis=1, keepdims=True))
            sizes, axes = sizes[::-1], axes[:, ::-1]
        else:
            design, (trial, term) = trials.blocks
            root = design[rows][:, trial == number].toarray() * values[term[trial == number]] ** 0.5
            axes, sizes, _ = np.linalg.svd(root - root.mean(axis=0), full_matrices=False)
            sizes = sizes**2
        sizes = np.append(sizes.clip(0), 0)
        rest = sizes[::-1].cumsum()[::-1] / np.maximum(len(rows) - 1 - np.arange(len(sizes)), 1)
        kept = np.argmax(sizes + values[0] < _CLEARLY * (rest + values[0]))
        return sparse.csr_array(axes[:, :kept] * np.sqrt(sizes[:kept] - rest[kept])), rest[kept]
