"""The trials' parameters as variables of the PyMC model, with the prior of `trial_prior`.

| Variable | Over | Is |
|---|---|---|
| `trial_centre` | the layout's terms | exp(c) |
| `trial_dispersion` | the terms that several trials have | τ² |
| `trial_deviation` | those terms in each trial | d |
| `trial_parameter` | every term in each trial | its value on the trial's own scale |

The residual, line × environment and the scale are pinned: their c is whatever gives the typical
trials the geometric mean that θ holds, or 1. Samplers hold the logs in standard units, as
chains × trials × `terms`.
"""

from typing import Any

import numpy as np

from bayesgp.model.trial_prior import SCALE, TAILS, UNGENOTYPED, belief, medians
from bayesgp.model.trials import Trials

VALUES, OTHERS, OTHERS_VARIANCE = "trial_parameter", "ungenotyped_value", "ungenotyped_variance"
UNITS = "unit_standard"  # x in standard units, which a fit needs to say anything of single plots
OF_EACH = "trial_scale", "trial_residual"
INTERNAL = {VALUES, OTHERS, UNITS, "trial_centre", "trial_dispersion", "trial_deviation"}
"""The variables that a calibration does not list."""


class TrialVariables:
    """The `terms` are those of the `trials`, and then the scale. `scale` is the variance that the
    prior expects within a typical trial, in the trait's units. Unless they are `listed`, there is
    no `trial_parameter`."""

    def __init__(
        self, trials: Trials, scale: float, variance_unit: float, listed: bool = True
    ) -> None:
        self.trials, self.variance_unit, self._listed = trials, variance_unit, listed
        self.terms, self.powers = [*trials.terms, SCALE], np.append(trials.powers, 0)
        self.has = np.c_[trials.has, np.ones(len(trials.has), bool)]
        self.pooled = self.has.sum(axis=0) > 1
        self.pinned = np.isin(range(len(self.terms)), [*range(trials.noise), len(trials.terms)])
        self.doubts, self.spreads, self.firmness = np.array(
            [belief(term)[1:] for term in self.terms]
        ).T
        self.medians = np.log(np.append(medians(trials.terms, scale / variance_unit), 1))
        self.others = (
            np.log(belief(UNGENOTYPED).median * scale / variance_unit),
            belief(UNGENOTYPED).doubt,
        )
        self.log_units = np.log(variance_unit) * self.powers / 2
        self.typical = trials.typical / trials.typical.sum()

    @property
    def axes(self) -> dict[str, tuple[str, ...]]:
        """Each variable's dimensions."""
        axes: dict[str, tuple[str, ...]] = {VALUES: ("trial_term",)} if self._listed else {}
        if not self.pinned.all():
            axes["trial_centre"] = ("layout_term",)
        if self.pooled.any():
            axes |= {
                "trial_dispersion": ("pooled_term",),
                "trial_deviation": ("pooled_trial_term",),
            }
            axes |= dict.fromkeys(OF_EACH[: 1 + bool(self.trials.noise)], ("environment",))
        if len(self.trials.ungenotyped):
            axes |= {OTHERS_VARIANCE: (), OTHERS: ("ungenotyped",)}
        return axes

    @property
    def labels(self) -> dict[str, list[str]]:
        """The labels along those."""
        terms = np.array(self.terms, object)
        each = terms + "[" + self.trials.names[:, None] + "]"
        labels = {
            "trial_term": each[self.has],
            "layout_term": terms[~self.pinned],
            "pooled_term": terms[self.pooled],
            "pooled_trial_term": each[self.has & self.pooled],
            "environment": self.trials.names,
            "ungenotyped": self.trials.ungenotyped,
        }
        return {axis: list(labels[axis]) for own in self.axes.values() for axis in own}

    def common(self, logs: np.ndarray) -> np.ndarray:
        """The `logs` on the common scale."""
        return logs - self.powers * logs[..., -1:]

    def named(
        self, logs: np.ndarray, centres: np.ndarray, dispersions: np.ndarray
    ) -> dict[str, np.ndarray]:
        """The variables of the table above, and `trial_scale` and `trial_residual`, for each
        chain."""
        deviations = self.common(logs) - centres[:, None]
        centres = np.where(self.pooled, centres, (self.has * self.common(logs)).sum(axis=1))
        values = np.exp(logs + self.log_units)
        found = {
            VALUES: values[:, self.has],
            "trial_centre": np.exp(centres + self.log_units)[:, ~self.pinned],
            "trial_dispersion": dispersions[:, self.pooled],
            "trial_deviation": deviations[:, self.has & self.pooled],
            "trial_scale": values[..., -1],
            "trial_residual": values[..., 0],
        }
        return {name: found[name] for name in self.axes if name in found}

    def logs(self, values: np.ndarray) -> np.ndarray:
        """The logs, from rows of `trial_parameter`."""
        logs = np.zeros((len(values), *self.has.shape))
        logs[:, self.has] = np.log(values)
        return logs - self.log_units * self.has

    def add(self, noise: Any) -> tuple[Any, Any]:
        """Inside a `pm.Model`, given θ's `noise` variances: add the variables. Gives trials × terms
        of the values, and any variance of the ungenotyped lines."""
        import pymc as pm
        import pytensor.tensor as pt

        pm.modelcontext(None).add_coords(self.labels)
        axes, free, pooled = self.axes, ~self.pinned, self.pooled
        centres, deviations = pt.zeros(len(self.terms)), pt.zeros(self.has.shape)
        if self.trials.noise:
            centres = centres[: self.trials.noise].set(pt.log(noise[::-1]))
        if free.any():
            prior = (self.medians + self.log_units)[free], self.doubts[free]
            own = pm.LogNormal("trial_centre", *prior, dims=axes["trial_centre"])
            centres = centres[np.flatnonzero(free)].set(pt.log(own))
        if pooled.any():
            prior = self.firmness[pooled] / 2, (self.firmness * self.spreads**2)[pooled] / 2
            spreads = pt.sqrt(pm.InverseGamma("trial_dispersion", *prior, dims="pooled_term"))
            trial, term = np.nonzero(self.has & pooled)
            sigma = spreads[pooled.cumsum()[term] - 1]
            own = pm.StudentT("trial_deviation", TAILS, sigma=sigma, dims="pooled_trial_term")
            deviations = deviations[trial, term].set(own)
        common = centres + deviations - self.pinned * (self.typical @ deviations)
        values = pt.exp(common + self.powers * common[:, -1:])
        for name, places in zip(
            (VALUES, *OF_EACH), (self.has.nonzero(), (..., -1), (..., 0)), strict=True
        ):
            if name in axes:
                pm.Deterministic(name, values[places], dims=axes[name])
        if OTHERS not in axes:
            return values, None
        median, doubt = self.others
        return values, pm.LogNormal(OTHERS_VARIANCE, median + np.log(self.variance_unit), doubt)

    def describe(self) -> list[str]:
        """The priors in words."""
        lines, medians = [], np.exp(self.medians + self.log_units)
        for place, term in enumerate(self.terms):
            centre = f"LogNormal(log {medians[place]:.4g}, {self.doubts[place]:g})"
            spread = f"exp(StudentT({TAILS}, 0, τ)), with τ near {self.spreads[place]:g}"
            parts = [centre] * (not self.pinned[place]) + [spread] * int(self.pooled[place])
            if parts:
                usual = "its typical value × " * int(self.pinned[place])
                lines.append(f"a trial's {term} ~ {usual}{' × '.join(parts)}")
        if OTHERS in self.axes:
            median = np.exp(self.others[0]) * self.variance_unit
            lines.append(f"{OTHERS_VARIANCE} ~ LogNormal(log {median:.4g}, {self.others[1]:g})")
        return lines
