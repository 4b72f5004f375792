"""How near a fit of simulated data came to the truth."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

import pandas as pd

from bayesgp.report import canvas as c
from bayesgp.report.page import Part, Plot

if TYPE_CHECKING:
    from bayesgp.results.fit import Fit


def part(fit: Fit) -> Part | None:
    """For a fit that has a `truth`. The tables of variances and of lines show it too."""
    if fit.truth is None:
        return None
    lines, variances = fit.lines("total"), fit.variances()
    lines["truth"] = lines["line"].map(fit.truth["lines"])
    true = variances["term"].map(fit.truth["variances"])
    held = true.between(variances["lower"], variances["upper"])
    sentences = [f"The 95% intervals hold {held.sum()} of the {len(held)} true variances."]
    for phenotyped, own in lines.groupby("phenotyped"):
        sentences.append(
            f"For the {len(own):,} lines {'with' if phenotyped else 'without'} records, the "
            f"estimates correlate with the true values at {own['mean'].corr(own['truth']):.2f}, "
            f"and {own['truth'].between(own['lower'], own['upper']).mean():.0%} of the intervals "
            "hold them."
        )
    caption = "Each dot is a line. The truth is known here only because the data are simulated."
    plot = Plot(partial(_against_truth, lines), caption)
    return Part({"The truth": " ".join(sentences)}, {"Lines": [plot]})


def _against_truth(lines: pd.DataFrame) -> c.Figure:
    figure, (ax,) = c.panels(1, 2.6)
    entries = {}
    for phenotyped, own in reversed([*lines.groupby("phenotyped")]):
        tint = c.WHOLE if phenotyped else c.ALERT
        c.cloud(ax, own["mean"], own["truth"], tint, size=4, alpha=0.6)
        entries["With records" if phenotyped else "Without"] = c.stroke(tint, "o", "")
    ax.axline((0, 0), slope=1, color=c.INK, linewidth=1)
    c.name(ax, "Estimates and the truth", "Estimated deviation", "True deviation")
    c.key(figure, entries)
    return figure
