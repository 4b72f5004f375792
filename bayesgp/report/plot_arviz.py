"""ArviZ's plots of a fit, in the subgenomes' colours. Reports leave these out: importing ArviZ
takes as long as a fit."""

from __future__ import annotations

import warnings
from typing import TYPE_CHECKING, Any

import xarray as xr

from bayesgp.report import canvas as c

if TYPE_CHECKING:
    from bayesgp.assess.compare import Comparison
    from bayesgp.results.fit import Fit

_MOST_PANELS = 144


def pairs(fit: Fit, variable: str = "share", **options: Any) -> c.Figure:
    """`az.plot_pair` of each term's "share" or "variance" against every other's."""
    size = min(c.WIDTH, 2.2 * len(fit.labels("term")))
    visuals = {"scatter": {"color": c.WHOLE, "size": 5, "alpha": 0.25}, "dist": {"color": c.WHOLE}}
    options = {"visuals": visuals} | options
    return _draw("plot_pair", _by_term(fit, variable), (size, size), **options)


def trace(fit: Fit, variable: str = "variance", **options: Any) -> c.Figure:
    """`az.plot_trace_dist`: each term's density beside its chains."""
    tree = _by_term(fit, variable)
    tints = [
        tint
        for term, tint in c.term_colours(fit.terms).items()
        if c.plain(term) in tree["posterior"]
    ]
    cycle = [*tints, c.GREY]  # ArviZ wants at least three
    options = {"aes": {"color": ["__variable__"]}, "color": cycle, "kind": "kde"} | options
    return _draw("plot_trace_dist", tree, (c.WIDTH, 1.3 * len(tints)), **options)


def ranks(fit: Fit, variable: str = "variance", **options: Any) -> c.Figure:
    """`az.plot_rank`: chains that mix stay near zero."""
    tree = _by_term(fit, variable)
    height = 2.1 * -(-len(tree["posterior"].data_vars) // 4)
    options = {"color": [c.series(k)["color"] for k in range(8)], "col_wrap": 4} | options
    return _draw("plot_rank", tree, (c.WIDTH, height), **options)


def elpd(result: Comparison, **options: Any) -> c.Figure:
    """`az.plot_compare` of the models' leave-one-line-out densities."""
    table = result.comparison.rename(columns={"elpd_se": "se", "diff_se": "dse"})
    table = table.set_index(table["model"].map(c.plain))
    figure = _draw("plot_compare", table, (c.WIDTH, 1.3 + 0.35 * len(table)), **options)
    figure.axes[0].margins(y=0.5 / len(table))
    return figure


def _by_term(fit: Fit, variable: str) -> xr.DataTree:
    """A variable for each estimated term, so that a panel's label is the term alone."""
    fit.draws(variable)  # refuses an unknown name
    draws = fit.idata["posterior"][variable]
    each = {c.plain(term): draws.sel(term=term, drop=True) for term in fit.labels("term")}
    varying = {term: own for term, own in each.items() if own.max() > own.min()}
    return xr.DataTree.from_dict({"posterior": xr.Dataset(varying)})


def _draw(plot: str, data: object, size: tuple[float, float], **options: Any) -> c.Figure:
    """The figure of an ArviZ plot, taken out of pyplot so that Jupyter shows it once."""
    import arviz as az
    from matplotlib import pyplot, rc_context

    own = {"FigureClass": c.Figure, "figsize": size, "dpi": 100, "layout": "constrained"}
    options["figure_kwargs"] = own | options.get("figure_kwargs", {})
    style = rc_context({"font.size": 9, "axes.spines.top": False, "axes.spines.right": False})
    with style, az.rc_context({"plot.max_subplots": _MOST_PANELS}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", category=FutureWarning, module="arviz")
        figure = getattr(az, plot)(data, backend="matplotlib", **options).viz["figure"].item()
    pyplot.close(figure)
    return figure
