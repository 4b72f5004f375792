"""Plots of a fit's variances and shares."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Polygon

from bayesgp.inference.estimate import Reml
from bayesgp.report import canvas as c
from bayesgp.report.glossary import link_of
from bayesgp.report.splits import Split, splits, terms_and_trait
from bayesgp.terms.kind import GENETIC

if TYPE_CHECKING:
    from bayesgp.results.fit import Fit

_ENDS = (0.025, 0.975)
_CORNERS = np.array([[0.5, np.sqrt(0.75)], [0, 0], [1, 0]])


def variances(result: Fit | Reml) -> c.Figure:
    """Each variance's posterior, with its prior and REML ± SE; for a REML result, the last alone.
    Terms of one kind share an axis."""
    terms, trait = terms_and_trait(result)
    table, tints = result.variances(), c.term_colours(terms)
    link = "" if isinstance(result, Reml) else link_of(result.options)
    in_units = f"σ², on the {link} scale" if link else f"σ², in squared units of {trait}"
    table = table.assign(
        low=table["reml"] - table["reml_se"], high=table["reml"] + table["reml_se"]
    )
    if isinstance(result, Reml):
        figure, ax, rows = c.rows(table["term"].tolist(), 0.27 if len(table) < 12 else 0.18)
        c.intervals(ax, rows, table["reml"], table["low"], table["high"], [*tints.values()])
        c.guide(ax, x=0)
        c.name(ax, x=in_units)
        c.key(figure, {"REML ± SE": c.stroke(marker="o")})
        return figure
    kinds = [term.kind if term.genetic else "other" for term in terms]
    groups, draws, prior = {}, result.draws("variance"), _prior(result, "variance")
    for kind, part in table.groupby(np.array(kinds), sort=False):
        if not np.ptp(draws[:, part.index], axis=0).any():  # they are held, or always zero
            continue
        title = f"{kind.capitalize()} term{'s' * (len(part) > 1)}"
        if len(part) > (shown := 24 if kind in GENETIC else 8):
            title = f"{kind.capitalize()}: largest {shown} of {len(part)}"
        groups[title] = part.nlargest(shown, "mean").sort_index()
    most = max(map(len, groups.values()))
    height = max(1.5, most * (0.8 if most < 5 else 0.4))
    figure, axes = c.panels(len(groups), height, left=0.3, gap=0.4, top=0.65)
    for ax, (title, part) in zip(axes, groups.items(), strict=True):
        floors = np.arange(len(part))[::-1]
        tails = np.quantile(draws[:, part.index], [0.001, 0.997], axis=0)
        ends = [part["low"], part["high"], *tails]
        low, high = np.nanmin(ends), np.nanmax(ends)
        margin = 0.06 * (high - low)
        grid = np.linspace(max(0, low - margin), high + margin, 150)
        for floor, (place, term) in zip(floors, part["term"].items(), strict=True):
            tint = tints[term]
            if np.ptp(own := draws[:, place]):
                _hill(ax, grid, own, None if prior is None else prior[:, place], tint, floor)
            side, align = (0, "left") if own.mean() > (low + high) / 2 else (1, "right")
            label: dict = {"transform": ax.get_yaxis_transform(), "ha": align, "va": "center"}
            ax.text(side, floor + 0.5, c.plain(term, 28), c=tint, weight="bold", size=9, **label)
        ax.hlines(floors - 0.1, part["low"], part["high"], color=c.INK, linewidth=1.3)
        ax.plot(part["reml"], floors - 0.1, "D", color=c.INK, ms=4)
        tall = max(len(part), most / 4)
        ax.set(xlim=(low - margin, high + margin), ylim=(-0.1 - 0.12 * tall / height, tall - 0.2))
        c.no_scale(ax)
        c.name(ax, title)
    in_units = c.fitted(in_units, figure.get_figwidth() - 0.1, 9.5)
    figure.supxlabel(in_units, y=0.08 / figure.get_figheight(), size=9.5, color=c.INK)
    check = {f"{result.check} ± SE": c.stroke(marker="D")} if table["reml"].notna().any() else {}
    c.key(figure, _hill_key(prior) | check)
    return figure


def shares(fit: Fit) -> c.Figure:
    """Each term's share of the total variance, over the interval that the prior allowed. The
    residuals of separate environments are summed."""
    names = ["residual" if term.residual else term.name for term in fit.terms]
    terms = list(dict.fromkeys(names))
    sums = np.equal.outer(names, terms)
    draws, prior = fit.draws("share") @ sums, _prior(fit, "share")
    figure, ax, rows = c.rows(terms, 0.27 if len(terms) < 12 else 0.18)
    entries = {"Posterior mean, 95% interval": c.stroke(c.WHOLE, "o")}
    if prior is not None:
        ax.hlines(
            rows, *np.quantile(prior @ sums, _ENDS, axis=0), color=c.PALE, linewidth=9, zorder=1
        )
        entries["Prior, 95% interval"] = c.swatch(c.PALE)
    low, high = np.quantile(draws, _ENDS, axis=0)
    tints = c.term_colours(fit.terms)
    c.intervals(ax, rows, draws.mean(axis=0), low, high, [tints.get(t, c.GREY) for t in terms])
    ax.set_xlim(-0.01, 1)
    c.name(ax, x="Share of one record's variance")
    c.key(figure, entries)
    return figure


def joint_shares(fit: Fit) -> c.Figure:
    """The joint posterior of the shares: a triangle of draws for each split into three parts, a
    density for each split into two, and the correlations for each larger one."""
    found = splits(fit)
    flat = any(len(split.parts) == 2 for split in found)
    below = 0.1 if all(len(split.parts) == 3 for split in found) else 0.55
    figure, axes = c.panels(
        len(found), 2.3, left=0.5, gap=0.5, top=0.65 if flat else 0.35, below=below
    )
    kinds = {str(kind): c.colour(kind) for kind in (*GENETIC, "non-genetic")}
    tints = kinds | c.term_colours(fit.terms)
    for ax, split in zip(axes, found, strict=True):
        if len(split.parts) == 2:
            prior = None if split.prior is None else split.prior[:, 0]
            tint = tints[split.parts[0]]
            _hill(ax, np.linspace(0, 1, 200), split.posterior[:, 0], prior, tint, ends=(0, 1))
            ax.set(xlim=(0, 1), ylim=(0, 0.75))
            c.no_scale(ax)
            c.name(ax, split.title, x="Share of {}, not {}".format(*split.parts))
        elif len(split.parts) == 3:
            _triangle(ax, split, tints)
        else:
            _correlations(ax, split)
    if flat:
        c.key(figure, _hill_key(found[0].prior))
    return figure


def chains(fit: Fit) -> c.Figure:
    """The draws of the variance that mixed most slowly, chain by chain."""
    table = fit.variances()
    slowest = int(table["ess"].argmin())
    draws = fit.idata["posterior"]["variance"].values[:, :, slowest]
    figure, (ax,) = c.panels(1, 1.5)
    steps = np.arange(0, draws.shape[1], -(-draws.shape[1] // 250))
    for place, chain in enumerate(draws):
        ax.plot(steps, chain[steps], color=c.series(place)["color"], lw=0.6, alpha=0.8)
    c.name(ax, f"The slowest variance: {table['term'][slowest]}", "Draw", "σ²")
    return figure


def _prior(fit: Fit, name: str) -> np.ndarray | None:
    """None for a prior that cannot be drawn from."""
    return fit.draws(name, "prior") if "prior" in fit.idata else None


def _hill(
    ax: Axes,
    grid: np.ndarray,
    draws: np.ndarray,
    prior: np.ndarray | None,
    tint: str,
    floor: float = 0,
    ends: tuple[float, ...] = (0,),
) -> None:
    """A posterior density 0.7 tall, and its prior's on the same scale, cut off at that height."""
    density = c.density(draws, grid, ends)
    scale = 0.7 / density.max()
    if prior is not None:
        before = scale * c.density(prior, grid, ends)
        ax.plot(grid, floor + np.where(before < 0.75, before, np.nan), "--", c=c.GREY, lw=1.2)
    edge = np.column_stack([np.r_[grid[0], grid, grid[-1]], floor + np.r_[0, scale * density, 0]])
    ax.add_artist(Polygon(edge, closed=False, facecolor=(tint, 0.35), edgecolor=tint, lw=1.3))


def _hill_key(prior: np.ndarray | None) -> dict:
    entries = {"Posterior": c.swatch(c.WHOLE, 0.5)}
    return entries if prior is None else entries | {"Prior": c.stroke(c.GREY, style="--")}


def _triangle(ax: Axes, split: Split, tints: dict[str, str]) -> None:
    """A draw lies nearer to a corner the larger that part's share is."""
    ax.set(xlim=(-0.03, 1.03), ylim=(-0.1, 1.0), aspect="equal")
    ax.set_axis_off()
    ax.fill(*_CORNERS.T, facecolor="#f4f6f8", edgecolor=c.GREY, linewidth=0.8)
    halves = (_CORNERS + np.roll(_CORNERS, 1, axis=0)) / 2
    for half in halves:
        ax.plot(*np.transpose([half, _CORNERS.mean(axis=0)]), color=c.PALE, linewidth=1)
    draws = split.posterior[:: -(-len(split.posterior) // 500)]
    leader = draws.argmax(axis=1)
    for place, (part, (x, y)) in enumerate(zip(split.parts, _CORNERS, strict=True)):
        tint = tints[part]
        x_draws, y_draws = (draws[leader == place] @ _CORNERS).T
        c.cloud(ax, x_draws, y_draws, c.WHOLE if split.kind == "total" else tint)
        side, height = ("center", "left", "right")[place], y + (0.05 if y else -0.07)
        ax.text(x, height, c.plain(part, 16), color=tint, size=9.5, ha=side, va="center")
    c.name(ax, split.title)


def _correlations(ax: Axes, split: Split) -> None:
    matrix = np.corrcoef(split.posterior.T)
    np.fill_diagonal(matrix, np.nan)
    image = ax.imshow(matrix, cmap="PuOr", vmin=-1, vmax=1, interpolation="none")
    size = min(8, 150 / len(matrix))
    names = [c.plain(part, 10) for part in split.parts]
    ax.set_xticks(range(len(names)), names, rotation=90, size=size)
    ax.set_yticks(range(len(names)), names, size=size)
    ax.tick_params(length=0)
    bar = ax.figure.colorbar(image, cax=ax.inset_axes((1.03, 0, 0.04, 1)), ticks=[-1, 0, 1])
    bar.ax.tick_params(labelsize=8)
    c.name(ax, f"{split.title}: correlations")
