"""Plots of a fit's variances and shares."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes

from bayesgp.inference.estimate import Reml
from bayesgp.report import canvas as c
from bayesgp.report.splits import Split, splits

if TYPE_CHECKING:
    from bayesgp.inference.fit import Fit

_MOST_PANELS = 8
_ENDS = (0.025, 0.975)
_CORNERS = np.array([[0.5, np.sqrt(0.75)], [0, 0], [1, 0]])


def variances(result: Fit | Reml) -> c.Figure:
    """Each variance's posterior, with its prior and REML ± SE. With more than eight terms, or for
    a REML result, each term is a row of intervals."""
    table = result.variances()
    trait = result.model.trait if isinstance(result, Reml) else result.trait
    unit = f"σ², in squared units of {trait}"
    if isinstance(result, Reml):
        figure, (ax,) = _rows(table["term"].tolist())
        low, high = table["reml"] - table["reml_se"], table["reml"] + table["reml_se"]
        tints = [*map(c.colour, table["term"])]
        c.intervals(ax, np.arange(len(table)), table["reml"], low, high, tints)
        c.key(figure, {"REML ± SE": c.stroke(marker="o")})
        c.guide(ax, x=0)
        c.name(ax, x=unit)
        return figure
    if len(table) > _MOST_PANELS:
        figure = _forest(result, "variance", unit, {"REML ± SE": c.stroke(marker="D")})
        rows = np.arange(len(table)) + 0.3
        figure.axes[0].errorbar(table["reml"], rows, xerr=table["reml_se"], fmt="D", c=c.INK, ms=3)
        return figure
    figure, axes = c.panels(len(table), 1.25, left=0.3, gap=0.35, top=0.65, below=0.5)
    draws, prior = result.draws("variance"), _prior(result, "variance")
    for place, (ax, row) in enumerate(zip(axes, table.to_dict("records"), strict=True)):
        reach = [row["reml"] - row["reml_se"], row["reml"] + row["reml_se"]]
        low, high = np.quantile(draws[:, place], [0.001, 0.997])
        low, high = np.nanmin([low, *reach]), np.nanmax([high, *reach])
        margin = 0.08 * (high - low) or 0.1 * high
        grid = np.linspace(max(0, low - margin), high + margin, 120)
        tint = c.colour(row["term"])
        peak = _hill(ax, grid, draws[:, place], None if prior is None else prior[:, place], tint)
        ax.plot(reach, [-0.11 * peak] * 2, color=c.INK, linewidth=1.4)
        ax.plot(row["reml"], -0.11 * peak, "D", color=c.INK, ms=4.5)
        ax.set(xlim=(low - margin, high + margin), ylim=(-0.22 * peak, 1.08 * peak))
        c.name(ax, row["term"], tint=tint)
    figure.supxlabel(c.plain(unit, 90), y=0.06 / figure.get_figheight(), size=9.5, color=c.INK)
    c.key(figure, _hill_key(prior) | {"REML ± SE": c.stroke(marker="D")})
    return figure


def shares(fit: Fit) -> c.Figure:
    """Each term's share of the total variance, over the interval that the prior allowed."""
    figure = _forest(fit, "share", "Share of one record's variance", {})
    figure.axes[0].set_xlim(0, 1)
    return figure


def joint_shares(fit: Fit) -> c.Figure:
    """The joint posterior of the shares: a triangle of draws for each split into three parts, a
    density for each split into two, and the correlations for each larger one."""
    found = splits(fit)
    figure, axes = c.panels(len(found), 2.25, columns=3, left=0.35, gap=0.45, top=0.65)
    for ax, split in zip(axes, found, strict=True):
        if len(split.parts) == 2:
            prior = None if split.prior is None else split.prior[:, 0]
            tint = c.colour(split.parts[0])
            peak = _hill(ax, np.linspace(0, 1, 200), split.posterior[:, 0], prior, tint, (0, 1))
            ax.set(xlim=(0, 1), ylim=(0, 1.08 * peak))
            c.name(ax, split.title, x="{}'s share; the rest is {}".format(*split.parts))
        elif len(split.parts) == 3:
            _triangle(ax, split)
        else:
            _correlations(ax, split)
    c.key(figure, _hill_key(found[0].prior))
    return figure


def chains(fit: Fit) -> c.Figure:
    """The draws of the heritability and of the variance that mixed most slowly, chain by chain."""
    posterior, table = fit.idata["posterior"], fit.variances()
    slowest = int(table["ess"].argmin())
    shown = {
        "Heritability": posterior["heritability"].values,
        f"σ² of {table['term'][slowest]}": posterior["variance"].values[:, :, slowest],
    }
    figure, axes = c.panels(2, 1.5)
    for ax, (title, draws) in zip(axes, shown.items(), strict=True):
        steps = np.arange(0, draws.shape[1], -(-draws.shape[1] // 400))
        for place, chain in enumerate(draws):
            ax.plot(steps, chain[steps], color=c.series(place)["color"], lw=0.5, alpha=0.7)
        c.name(ax, title, x="Draw")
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
    ends: tuple[float, ...] = (0,),
) -> float:
    """A posterior density over its prior's. Gives the posterior's greatest height."""
    height = c.density(draws, grid, ends)
    if prior is not None:
        ax.plot(grid, c.density(prior, grid, ends), "--", color=c.GREY, linewidth=1.2)
    ax.fill_between(grid, height, color=tint, alpha=0.35, linewidth=0)
    ax.plot(grid, height, color=tint, linewidth=1.4)
    c.no_scale(ax)
    return float(height.max())


def _hill_key(prior: np.ndarray | None) -> dict:
    entries = {"Posterior": c.swatch(c.WHOLE, 0.5)}
    return entries if prior is None else entries | {"Prior": c.stroke(c.GREY, style="--")}


def _rows(terms: list[str]) -> tuple[c.Figure, list[Axes]]:
    figure, axes = c.panels(1, 0.2 + 0.27 * len(terms), left=c.room(terms), top=0.4)
    c.name_rows(axes[0], terms)
    return figure, axes


def _forest(fit: Fit, name: str, unit: str, more: dict) -> c.Figure:
    terms, draws, prior = fit.labels("term"), fit.draws(name), _prior(fit, name)
    figure, (ax,) = _rows(terms)
    rows, entries = np.arange(len(terms)), {"Posterior mean, 95% interval": c.stroke(c.WHOLE, "o")}
    low, high = np.quantile(draws, _ENDS, axis=0)
    if prior is not None:
        ax.hlines(rows, *np.quantile(prior, _ENDS, axis=0), color=c.PALE, linewidth=9, zorder=1)
        entries["Prior, 95% interval"] = c.swatch(c.PALE)
    c.intervals(ax, rows, draws.mean(axis=0), low, high, [*map(c.colour, terms)])
    ax.set_xlim(-0.04 * high.max(), 1.2 * high.max())
    c.name(ax, x=unit)
    c.key(figure, entries | more)
    return figure


def _triangle(ax: Axes, split: Split) -> None:
    """A draw lies nearer to a corner the larger that part's share is."""
    ax.set(xlim=(-0.03, 1.03), ylim=(-0.1, 1.0), aspect="equal")
    ax.set_axis_off()
    ax.fill(*_CORNERS.T, facecolor="#f4f6f8", edgecolor=c.GREY, linewidth=0.8)
    halves = (_CORNERS + np.roll(_CORNERS, 1, axis=0)) / 2
    for half in halves:
        ax.plot(*np.transpose([half, _CORNERS.mean(axis=0)]), color=c.PALE, linewidth=1)
    draws = split.posterior[:: -(-len(split.posterior) // 900)]
    leader = draws.argmax(axis=1)
    for place, (part, (x, y)) in enumerate(zip(split.parts, _CORNERS, strict=True)):
        tint = c.colour(part)
        c.cloud(ax, *(draws[leader == place] @ _CORNERS).T, tint, size=2.6, alpha=0.45)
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
