"""What all plots share: colours, a grid of panels, and labels that stay plain text.

Margins are set in inches, and titles and axis labels are placed by hand, since matplotlib's own
layout passes take longer than the drawing. pyplot is never imported, so no figure is left open.

A report must read on a phone, so there each panel is a tile: a picture of its own, as narrow as a
phone, which the page sets beside the others where there is room.
"""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from io import BytesIO
from types import MappingProxyType
from typing import Any

import numpy as np
from matplotlib import figure
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator, NullLocator, ScalarFormatter
from matplotlib.transforms import ScaledTranslation

from bayesgp.report.labels import fitted, inches, plain
from bayesgp.terms.kind import Kind
from bayesgp.terms.term import Term

# Okabe and Ito's colours for the subgenomes; Paul Tol's muted ones for models and methods.
SUBGENOMES = {"A": "#0072B2", "B": "#E69F00", "C": "#D55E00", "D": "#009E73", "R": "#56B4E9"}
INK, WHOLE, EPISTATIC, GREY, PALE = "#1d2733", "#44607d", "#882255", "#7d8590", "#d5d9de"
DOMINANCE, ALERT = "#999933", "#CC3311"
_SERIES = ("#332288", "#CC6677", "#44AA99", "#999933", "#88CCEE", "#AA4499", "#117733", GREY)
_MARKERS = "osD^vPX*"
_NOISE = ("residual", "line_by_environment", "line_effect", "known_error", "non-genetic")
_PLACED = re.compile(r"(?:chr)?\d*([ABCDR])\d*[SL]?")
WIDTH, TILE = 8.6, 3.9  # inches
_TILE_MARGIN, _LONGEST_NAME = 0.25, 1.9
MOST_POINTS = 1500  # a larger cloud is stored as pixels, outside reports
_for_report = ContextVar("for_report", default=False)


class Figure(figure.Figure):
    """A matplotlib figure that shows in Jupyter without pyplot."""

    tiled = False
    key: Mapping[str, Artist] = MappingProxyType({})

    def _repr_png_(self) -> bytes:
        image = BytesIO()
        self.savefig(image, format="png")
        return image.getvalue()


def colour(term: str) -> str:
    """The colour for a name: that of a subgenome or its chromosome, or one for all interactions."""
    if placed := _PLACED.fullmatch(term):
        return SUBGENOMES[placed[1]]
    if term.startswith(_NOISE) or term.endswith("xE"):
        return GREY
    if term in ("epistatic", "homoeologous") or re.fullmatch(r"[A-Z\d]+(x[A-Z\d]+)+", term):
        return EPISTATIC
    return DOMINANCE if term == "dominance" else WHOLE


def term_colours(terms: Sequence[Term]) -> dict[str, str]:
    """Each term's colour, by its name. Its kind decides, whatever it is called."""
    colours = {term.name: EPISTATIC if term.epistatic else GREY for term in terms}
    for term in terms:
        if term.kind is Kind.DOMINANCE:
            colours[term.name] = DOMINANCE
        if term.additive:
            colours[term.name] = colour(term.name) if _PLACED.fullmatch(term.name) else WHOLE
    return colours


def series(place: int) -> dict[str, Any]:
    """The colour and marker of one of several models or methods."""
    turn, place = divmod(place, len(_SERIES))
    return {"color": _SERIES[place], "marker": _MARKERS[(place + turn) % len(_MARKERS)]}


def room(names: Iterable[object]) -> float:
    """The inches that these names need beside an axis. A tuple is a name of several lines."""
    widest = max((inches(str(line)) for name in names for line in _lines(name)), default=0)
    return 0.2 + min(_LONGEST_NAME, widest)


@contextmanager
def for_report() -> Iterator[None]:
    """Within this, `panels` makes tiles, and a key is left for the page to set."""
    token = _for_report.set(True)
    try:
        yield
    finally:
        _for_report.reset(token)


def is_tiled(canvas: Any) -> bool:
    """Whether a figure's panels are tiles."""
    return getattr(canvas, "tiled", False)


def panels(
    count: int = 1,
    height: float = 2.6,
    *,
    columns: int = 4,
    wide: bool = False,
    left: float = 0.8,
    gap: float = 0.75,
    top: float = 0.35,
    below: float = 0.55,
) -> tuple[Figure, list[Axes]]:
    """A figure with `count` panels, each `height` inches tall.

    For a report, unless it must be `wide`, the figure is one tile. Its panels then lie on top of
    each other, and each is drawn by itself.
    """
    tiled, top = _for_report.get() and not wide, 0.3 if _for_report.get() else top
    rows = -(-count // columns)
    columns = -(-count // rows)
    step = height + below + 0.35
    width, tall = (TILE, top + height + below) if tiled else (WIDTH, top + rows * step - 0.35)
    canvas = Figure((width, tall), dpi=100, facecolor="white")
    canvas.tiled = tiled
    canvas.set_layout_engine("none")
    for place in range(count):
        row, column = divmod(place, columns)
        across = (width - left - 0.25 - gap * (columns - 1)) / columns
        x, y = left + column * (across + gap), tall - top - height - row * step
        if tiled:
            x, y = min(max(left, gap), 0.8) if column else left, below
            across = TILE - x - _TILE_MARGIN
        ax = canvas.add_axes((x / width, y / tall, across / width, height / tall))
        for side, spine in ax.spines.items():
            spine.set(color=GREY, linewidth=0.8, visible=side in ("left", "bottom"))
        ax.tick_params(color=GREY, labelcolor=INK, labelsize=9, length=3)
        for axis, length in ((ax.xaxis, across), (ax.yaxis, height * 1.5)):
            axis.set_major_locator(_ticks(length))
            axis.set_major_formatter(formatter := ScalarFormatter(useOffset=False))
            formatter.set_powerlimits((-5, 6))
        ax.xaxis.set_label_coords(0.5, -0.28 / height)
        ax.yaxis.set_label_coords(-0.6 / across, 0.5)
        ax.set_title("", y=1)
    return canvas, canvas.axes


def name(ax: Axes, title: str = "", x: str = "", y: str = "", tint: str = INK) -> None:
    """Give a panel its title and axis labels. On a tile they may use its whole width."""
    left, _, across, tall = np.divide(ax.bbox.bounds, ax.figure.dpi)
    start, space = (0.04 - left, TILE - 0.1) if is_tiled(ax.figure) else (0, across + 0.3)
    style: dict = {"size": 10, "weight": "bold", "color": tint}
    ax.set_title(fitted(title, space, 11), loc="left", x=start / across, y=1, **style)
    ax.set_xlabel(x := fitted(x, space, 9.5), size=9.5, color=INK)
    ax.set_ylabel(fitted(y, tall + 0.55, 9.5), size=9.5, color=INK)
    if is_tiled(ax.figure):
        middle = min(across / 2, TILE - left - inches(x, 9.5) / 2 - 0.04)
        ax.xaxis.set_label_coords(middle / across, -0.28 / tall)


def no_scale(ax: Axes) -> None:
    """Remove the vertical axis."""
    ax.yaxis.set_major_locator(NullLocator())
    ax.spines["left"].set_visible(False)


def name_rows(ax: Axes, names: Sequence[object], show: bool = True) -> np.ndarray:
    """Name the rows of a panel from the top down, and give their heights. A tile stands alone, so
    it will `show` the names in any case, and makes room for them."""
    no_scale(ax)
    ax.set_ylim(len(names) - 0.4, -0.6)
    if tiled := is_tiled(ax.figure):
        left, (_, bottom, _, height) = room(names), ax.get_position().bounds
        across = TILE - left - _TILE_MARGIN
        ax.set_position((left / TILE, bottom, across / TILE, height))
        ax.xaxis.set_major_locator(_ticks(across))
    style: dict = {"ha": "right", "va": "center", "size": 9}
    for row, lines in enumerate(map(_lines, names) if show or tiled else ()):
        for place, line in enumerate(lines):
            rise = 0.145 * ((len(lines) - 1) / 2 - place)
            where = ax.get_yaxis_transform() + ScaledTranslation(
                -0.05, rise, ax.figure.dpi_scale_trans
            )
            ax.text(0, row, fitted(line, _LONGEST_NAME), transform=where, **style)
    return np.arange(len(names))


def rows(names: Sequence[object], each: float = 0.27) -> tuple[Figure, Axes, np.ndarray]:
    """A figure of one panel with named rows, and room for a key."""
    canvas, (ax,) = panels(1, 0.25 + each * len(names), left=room(names), top=0.4)
    return canvas, ax, name_rows(ax, names)


def intervals(ax: Axes, rows: np.ndarray, middle: Any, lower: Any, upper: Any, tint: Any) -> None:
    """A dot and a horizontal line on each row."""
    ax.hlines(rows, np.asarray(lower), np.asarray(upper), colors=tint, linewidth=1.8)
    ax.scatter(np.asarray(middle), rows, s=26, c=tint, zorder=3, linewidths=0)


def cloud(ax: Axes, x: object, y: object, tint: str, size: float = 3, alpha: float = 0.5) -> None:
    """Many points."""
    x, y = np.asarray(x), np.asarray(y)
    ax.plot(x, y, "o", color=tint, ms=size, mew=0, alpha=alpha, rasterized=len(x) > MOST_POINTS)


def guide(ax: Axes, x: float | None = None, y: float | None = None, tint: str = GREY) -> None:
    """Dotted reference lines."""
    for draw, value in ((ax.axvline, x), (ax.axhline, y)):
        if value is not None:
            draw(value, color=tint, linestyle=":", linewidth=1.1, zorder=1)


def stroke(tint: str = INK, marker: str = "", style: Any = "-") -> Artist:
    """A line in a key."""
    return Line2D([], [], color=tint, marker=marker, linestyle=style, ms=5)


def swatch(tint: str, alpha: float = 1) -> Artist:
    """An area in a key."""
    return Patch(facecolor=tint, alpha=alpha)


def key(canvas: Figure, entries: Mapping[str, Artist]) -> None:
    """A legend along the top of a figure, in rows of up to six."""
    if _for_report.get():
        canvas.key = entries
        return
    canvas.legend(
        list(entries.values()),
        [plain(f" {label}", 44) for label in entries],
        loc="upper center",
        ncols=min(6, len(entries)),
        frameon=False,
        fontsize=9,
        handletextpad=0.3,
        columnspacing=1.5,
        borderaxespad=0.1,
    )


def density(draws: np.ndarray, grid: np.ndarray, ends: Sequence[float] = ()) -> np.ndarray:
    """A Gaussian kernel estimate reflected at the `ends` of the support. The bandwidth is
    1.4 times Silverman's, at which a chain's repeated draws show as false second peaks."""
    quartiles = np.ptp(np.quantile(draws, [0.25, 0.75])) / 1.34
    spread = min(draws.std(), quartiles or np.inf)
    band = max(1.25 * spread * len(draws) ** -0.2, grid[1] - grid[0])
    points = np.concatenate([draws, *(2 * end - draws for end in ends)])
    edges = np.arange(grid[0] - 5 * band, grid[-1] + 5 * band, band / 4)
    counts, middles = np.histogram(points, edges)[0], edges[1:] - band / 8
    near = np.exp(-0.5 * np.minimum(((grid[:, None] - middles) / band) ** 2, 100))
    return near @ counts / (len(draws) * band * np.sqrt(2 * np.pi))


def _lines(name: object) -> tuple:
    return name if isinstance(name, tuple) else (name,)


def _ticks(length: float) -> MaxNLocator:
    """As many as fit so many inches."""
    return MaxNLocator(int(np.clip(length * 1.6, 3, 7)), steps=[1, 2, 5, 10])
