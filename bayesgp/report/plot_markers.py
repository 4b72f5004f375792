"""Plots of markers: their quality, the population that they show, and their associations."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from bayesgp.errors import InputError, some
from bayesgp.io.names import match_names
from bayesgp.io.subgenomes import subgenomes_of
from bayesgp.report import canvas as c

if TYPE_CHECKING:
    from bayesgp.assess.structure import Structure
    from bayesgp.breeding.gwas import Associations
    from bayesgp.data.quality import Cleaned

type Labels = pd.Series | Mapping[str, object]

_MOST_GROUPS, _MOST_CHROMOSOMES = 8, 45
_SHAPES = "o^sDvPX*"


def marker_quality(cleaned: Cleaned) -> c.Figure:
    """Markers and lines as they were read, with the filters' limits, and markers by chromosome."""
    markers, lines = cleaned.marker_quality, cleaned.line_quality
    shown = [
        (markers, "Markers", "maf", "Minor allele frequency", "min_maf"),
        (markers, "Markers", "missing", "Share of calls missing", "max_marker_missing"),
        (markers, "Markers", "heterozygous", "Share heterozygous", "max_marker_heterozygous"),
        (lines, "Lines", "missing", "Share of calls missing", "max_line_missing"),
        (lines, "Lines", "heterozygous", "Share heterozygous", "max_line_heterozygous"),
    ]
    placed = markers[markers["kept"] & (markers["chromosome"] != "")]
    figure, axes = c.panels(len(shown) + bool(len(placed)), 1.5, columns=3, top=0.65)
    for ax, (table, title, column, label, option) in zip(axes, shown, strict=False):
        values, limit = table[column].to_numpy(float), cleaned.details["options"][option] % 1
        edges = np.linspace(0, 1.05 * np.nanmax([0.05, limit, *values]), 31)
        ax.stairs(np.histogram(values, edges)[0], edges, fill=True, color=c.PALE)
        ax.stairs(np.histogram(values[table["kept"]], edges)[0], edges, fill=True, color=c.WHOLE)
        c.guide(ax, x=limit or None, tint=c.ALERT)
        c.name(ax, title, label)
    if len(placed):
        counts = placed["chromosome"].value_counts()
        names = _in_order(counts.index[:_MOST_CHROMOSOMES])
        subgenome = placed.groupby("chromosome")["subgenome"].first()
        axes[-1].bar(range(len(names)), counts[names], color=[*map(c.colour, subgenome[names])])
        labels = [c.plain(name, 7) for name in names]
        size = min(8, (200 if c.is_tiled(figure) else 130) / len(names))
        axes[-1].set_xticks(range(len(names)), labels, rotation=90, size=size)
        c.name(axes[-1], "Kept, by chromosome")
    entries = {"Kept": c.swatch(c.WHOLE), "Removed": c.swatch(c.PALE)}
    c.key(figure, entries | {"Limit": c.stroke(c.ALERT, style=":")})
    return figure


def population(
    structure: Structure, groups: Labels | None = None, shapes: Labels | None = None
) -> c.Figure:
    """Paper 2's Figure 1: the lines on the first two components, beside the share of each.

    `groups` and `shapes` map line names to labels, such as a line's origin and its copies of a
    marker's allele. The seven commonest labels of each are told apart.
    """
    scores, shares = structure.scores, structure.components
    if "PC2" not in scores:
        raise InputError("This plot needs two or more components.")
    keyed = groups is not None or shapes is not None
    figure, (left, right) = c.panels(2, 3.1, gap=0.95, top=0.85 if keyed else 0.35)
    tints, forms = (_labels(given, scores["line"]) for given in (groups, shapes))
    for (tint, form), part in scores.groupby([tints.codes, forms.codes]):
        style: dict = {"color": c.WHOLE if groups is None else c.series(tint)["color"], "mew": 0}
        many = len(scores) > c.MOST_POINTS
        left.plot(
            part["PC1"], part["PC2"], _SHAPES[form], ms=4.5, alpha=0.7, rasterized=many, **style
        )
    first, second = (f"PC{k + 1} ({shares['share'].iloc[k]:.1%})" for k in (0, 1))
    c.name(left, "Lines", first, second)
    right.bar(np.arange(len(shares)) + 1, 100 * shares["share"], color=c.WHOLE)
    right.xaxis.set_major_locator(MaxNLocator(10, integer=True))
    c.name(right, "Components", "Component", "Share of marker variance (%)")
    entries: dict = {}
    if groups is not None:
        entries |= {name: c.swatch(c.series(k)["color"]) for k, name in enumerate(tints.categories)}
    if shapes is not None:
        entries |= {
            f"{n} ": c.stroke(c.GREY, _SHAPES[k], "") for k, n in enumerate(forms.categories)
        }
    if entries:
        c.key(figure, entries)
    return figure


def manhattan(scan: Associations) -> c.Figure:
    """Each marker's -log10 p along the genome, with Bonferroni's threshold."""
    figure, ax = along_genome(scan.table, _minus_log10(scan.table["p"]))
    c.guide(ax, y=-np.log10(scan.threshold), tint=c.ALERT)
    ax.set_ylim(bottom=0)
    c.name(ax, scan.trait, y="−log₁₀ p")
    return figure


def along_genome(table: pd.DataFrame, heights: np.ndarray) -> tuple[c.Figure, Axes]:
    """A dot at each of the `heights`, for a `table` of markers with `chromosome` and `position`.
    Markers without a chromosome come last, in the order of the table."""
    largest = table["chromosome"].value_counts().index[:_MOST_CHROMOSOMES]
    chromosome = table["chromosome"].where(table["chromosome"].isin(largest), "")
    names = _in_order(chromosome.unique())
    subgenome = subgenomes_of(names)
    figure, (ax,) = c.panels(1, 2.5, wide=True, below=0.7)
    mapped = table["position"].groupby(chromosome).agg(np.ptp).drop("", errors="ignore")
    by_position = len(mapped) > 0 and table["position"][chromosome != ""].notna().all()
    pitch = (by_position and mapped.sum() / (chromosome != "").sum()) or 1
    start, middles = 0.0, []
    for place, name in enumerate(names):
        part = table[chromosome == name]
        along = np.arange(len(part)) * pitch
        if name and by_position:
            along = (part["position"] - part["position"].min()).to_numpy()
        tint = c.colour(subgenome[name]) if name in subgenome else (c.WHOLE, c.GREY)[place % 2]
        style: dict = {"ms": 3, "mew": 0, "rasterized": len(table) > c.MOST_POINTS}
        ax.plot(start + along, np.asarray(heights)[chromosome == name], "o", color=tint, **style)
        middles.append(start + along.max() / 2)
        start += along.max() + 0.008 * pitch * len(table)
    labels = [c.plain(name or "unplaced", 9) for name in names]
    ax.set_xticks(middles, labels, rotation=90 * (len(names) > 8), size=8)
    ax.margins(x=0.01)
    return figure, ax


def qq(scan: Associations) -> c.Figure:
    """The p-values against those that chance gives, with the 95% band of independent tests."""
    from scipy.special import betaincinv

    observed = _minus_log10(np.sort(scan.table["p"]))
    count = len(observed)
    ranks = np.unique(np.geomspace(1, count, 600).round().astype(int))
    expected = -np.log10(ranks / (count + 1))
    figure, (ax,) = c.panels(1, 2.7)
    band = (-np.log10(betaincinv(ranks, count + 1 - ranks, end)) for end in (0.025, 0.975))
    ax.fill_between(expected, *band, color=c.PALE, linewidth=0)
    ax.axline((0, 0), slope=1, color=c.GREY, linewidth=1)
    c.cloud(ax, expected, observed[ranks - 1], c.WHOLE, size=4, alpha=0.9)
    c.name(ax, f"Inflation {scan.inflation:.2f}", "Expected −log₁₀ p", "Observed −log₁₀ p")
    return figure


def _minus_log10(p: pd.Series | np.ndarray) -> np.ndarray:
    return -np.log10(np.maximum(np.asarray(p), np.finfo(float).tiny))


def _in_order(names: pd.Index | np.ndarray) -> list[str]:
    """Chromosome 2 before 10, and "" last."""
    return sorted(names, key=lambda n: (not n, re.sub(r"\d+", lambda m: m[0].zfill(9), n)))


def _labels(given: Labels | None, lines: pd.Series) -> pd.Categorical:
    """Each line's label; the rarest, and lines that have none, are "other"."""
    if given is None:
        return pd.Categorical([""] * len(lines))
    known = pd.Series(given).dropna()
    matches = match_names(lines, known.index.astype("str"))
    if not matches.found.any():
        raise InputError(f"Labels must be indexed by line name, not by {some(known.index, 3)}.")
    words = [f"{v:g}" if isinstance(v, float | np.floating) else str(v) for v in known]
    labels = pd.Series(np.where(matches.found, np.array(words)[matches.index], "other"))
    common = labels.value_counts().index
    common = common[: _MOST_GROUPS - (len(common) > _MOST_GROUPS)]
    return pd.Categorical(labels.where(labels.isin(common), "other"))
