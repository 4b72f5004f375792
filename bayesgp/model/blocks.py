"""The layout of the trials under a family: replicates, blocks, rows, columns and field trends.

Each kind adds normal effects to the predictor. They are nested in the trials, and have one variance
for all of them. A trend has the AR1 × AR1 correlation of `design_strata`, with its fixed range. It
keeps the eigenvectors whose eigenvalues exceed 1, since the others are rougher than a residual.

The lines without genotypes are one more kind, with an independent effect for each line.
"""

from itertools import compress
from typing import Any

import numpy as np
from scipy import sparse

from bayesgp.errors import Note
from bayesgp.model.factors.structure import Stratum
from bayesgp.model.factors.trial_design import design_strata
from bayesgp.model.field_covariance import TREND
from bayesgp.model.plots import Plots
from bayesgp.model.trial_prior import UNGENOTYPED, belief

MOST_EFFECTS = 2000  # the sampler holds a dense matrix of them
LAYOUT_EFFECT = "layout_effect"


class Blocks:
    """The effects that the `plots` have.

    Attributes
    ----------
    kinds, variables
        The kinds that some trial has, and the name of each one's variance.
    design, kind
        Plots × effects, and each effect's place among the kinds.
    of_layout
        Which effects are the layout's, and not a line's.
    """

    def __init__(self, plots: Plots) -> None:
        strata = design_strata(plots.table, plots.trial)
        designs = {own.name: _design(own, plots.trial) for own in strata}
        counts = np.cumsum([design.shape[1] for design in designs.values()], dtype=int)
        self._left_out = tuple(compress(designs, counts > MOST_EFFECTS))
        designs[UNGENOTYPED] = plots.of_ungenotyped
        self.kinds = [k for k, own in designs.items() if own.shape[1] and k not in self._left_out]
        kept, count = [designs[name] for name in self.kinds], len(plots.trial)
        self.variables = [f"{name}_variance" for name in self.kinds]
        self.design = sparse.hstack([sparse.csr_array((count, 0)), *kept], format="csr")
        self.kind = np.repeat(np.arange(len(kept)), np.array([own.shape[1] for own in kept], int))
        self.of_layout = np.array(self.kinds, object)[self.kind] != UNGENOTYPED
        self._shares = (
            np.bincount(self.kind, self.design.power(2).sum(axis=0) * self.of_layout) / count
        )

    def prior(self, scale: float) -> tuple[np.ndarray, np.ndarray]:
        """The means and SDs of the log variances, where the prior expects a total of `scale`."""
        medians, doubts = np.reshape([belief(name)[:2] for name in self.kinds], (-1, 2)).T
        return np.log(medians * scale), doubts

    def added(self, draws: Any) -> Any:
        """From `draws` by name: the variance that the layout adds to an average plot."""
        pairs = zip(self.variables, self._shares, strict=True)
        return sum(draws[name] * share for name, share in pairs)

    def add_variances(self, scale: float) -> list[Any]:
        """Inside a `pm.Model`: add each kind's variance."""
        import pymc as pm

        return [*map(pm.LogNormal, self.variables, *self.prior(scale))]

    def predictor(self, scale: float) -> Any:
        """Inside a `pm.Model`: add the variables, and give each plot's sum of the effects."""
        import pymc as pm
        import pytensor.tensor as pt

        total = pt.zeros(self.design.shape[0])
        if not self.kinds:
            return total
        sds = pt.sqrt(pt.stack(self.add_variances(scale)))
        effects = sds[self.kind] * pm.Normal("layout_standard", shape=self.kind.shape)
        effects = pm.Deterministic(LAYOUT_EFFECT, effects)
        entries = self.design.tocoo()
        return total[entries.row].inc(entries.data * effects[entries.col])

    def describe(self) -> list[str]:
        """The kinds, in words."""
        kinds = [name for name in self.kinds if name != UNGENOTYPED]
        return [f"Layout: {', '.join(kinds)}, nested in the trials"] * bool(kinds)

    def describe_priors(self, scale: float) -> list[str]:
        """Their variances' priors, in words."""
        laws = zip(self.variables, *self.prior(scale), strict=True)
        return [f"{name} ~ LogNormal(log {np.exp(mean):.4g}, {sd:g})" for name, mean, sd in laws]

    @property
    def notes(self) -> list[Note]:
        """What was left out."""
        message = f"A family takes {MOST_EFFECTS:,} effects of the layout, so these are left out"
        return [Note("layout", message, self._left_out)] * bool(self._left_out)


def _design(stratum: Stratum, trial: np.ndarray) -> sparse.csr_array:
    """Records × standard effects. A stratum's places are numbered trial by trial."""
    among, roots = stratum.sources[0].among, []
    assert among
    for number in range(trial.max() + 1):
        kernel = among(np.unique(stratum.place[trial == number]))
        if stratum.name == TREND:
            sizes, axes = np.linalg.eigh(kernel)
            kernel = (axes * np.sqrt(abs(sizes)))[:, sizes > 1 + 1e-9]
        roots.append(sparse.csr_array(kernel[:, kernel.any(axis=0)]))
    return sparse.block_diag(roots, format="csr")[stratum.place]
