"""What all plots share: colours, a grid of panels, and labels that stay plain text.

Margins are set in inches, and titles and axis labels are placed by hand, since matplotlib's own
layout passes take longer than the drawing. pyplot is never imported, so no figure is left open.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from io import BytesIO
from typing import Any

import numpy as np
from matplotlib import figure
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator, NullLocator, ScalarFormatter

from bayesgp.terms.term import Term

# Okabe and Ito's colours for the subgenomes; Paul Tol's muted ones for models and methods.
SUBGENOMES = {"A": "#0072B2", "B": "#E69F00", "C": "#D55E00", "D": "#009E73", "R": "#56B4E9"}
INK, WHOLE, EPISTATIC, GREY, PALE = "#1d2733", "#44607d", "#882255", "#7d8590", "#d5d9de"
ALERT = "#CC3311"
_SERIES = ("#332288", "#CC6677", "#44AA99", "#999933", "#88CCEE", "#AA4499", "#117733", GREY)
_MARKERS = "osD^vPX*"
_NOISE = ("residual", "line_by_environment", "line_effect", "known_error", "non-genetic")
_PLACED = re.compile(r"(?:chr)?\d*([ABCDR])\d*[SL]?")
WIDTH = 8.6
MOST_POINTS = 1500  # a larger cloud is stored as pixels


class Figure(figure.Figure):
    """A matplotlib figure that shows in Jupyter without pyplot."""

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
    return WHOLE


def term_colours(terms: Sequence[Term]) -> dict[str, str]:
    """Each term's colour, by its name. Its kind decides, whatever it is called."""
    colours = {term.name: EPISTATIC if term.epistatic else GREY for term in terms}
    for term in terms:
        if term.additive:
            colours[term.name] = colour(term.name) if _PLACED.fullmatch(term.name) else WHOLE
    return colours


def series(place: int) -> dict[str, Any]:
    """The colour and marker of one of several models or methods."""
    turn, place = divmod(place, len(_SERIES))
    return {"color": _SERIES[place], "marker": _MARKERS[(place + turn) % len(_MARKERS)]}


def plain(name: object, most: int = 200) -> str:
    """A name as a label: cut to length, printable, and never read as mathematics."""
    text = "".join(letter if letter.isprintable() else " " for letter in str(name))
    text = text if len(text) <= most else f"{text[: most // 2]}…{text[most // 2 + 1 - most :]}"
    return text.replace("$", r"\$")


def room(names: Iterable[object]) -> float:
    """The inches that these names need beside an axis."""
    return 0.25 + 0.078 * min(28, max((len(str(name)) for name in names), default=0))


def panels(
    count: int = 1,
    height: float = 2.6,
    *,
    columns: int = 4,
    width: float = WIDTH,
    left: float = 0.8,
    gap: float = 0.75,
    top: float = 0.35,
    below: float = 0.55,
) -> tuple[Figure, list[Axes]]:
    """A figure with `count` panels, each `height` inches tall."""
    rows = -(-count // columns)
    columns = -(-count // rows)
    step = height + below + 0.35
    tall = top + rows * step - 0.35
    wide = (width - left - 0.25 - gap * (columns - 1)) / columns
    canvas = Figure((width, tall), dpi=100, facecolor="white")
    canvas.set_layout_engine("none")
    for place in range(count):
        row, column = divmod(place, columns)
        x, y = left + column * (wide + gap), tall - top - height - row * step
        ax = canvas.add_axes((x / width, y / tall, wide / width, height / tall))
        for side, spine in ax.spines.items():
            spine.set(color=GREY, linewidth=0.8, visible=side in ("left", "bottom"))
        ax.tick_params(color=GREY, labelcolor=INK, labelsize=9, length=3)
        for axis, inches in ((ax.xaxis, wide), (ax.yaxis, height * 1.5)):
            bins = int(np.clip(inches * 1.6, 4, 7))
            axis.set_major_locator(MaxNLocator(bins, steps=[1, 2, 5, 10]))
            axis.set_major_formatter(formatter := ScalarFormatter(useOffset=False))
            formatter.set_powerlimits((-5, 6))
        ax.xaxis.set_label_coords(0.5, -0.28 / height)
        ax.yaxis.set_label_coords(-0.55 / wide, 0.5)
        ax.set_title("", y=1)
    return canvas, canvas.axes


def name(ax: Axes, title: str = "", x: str = "", y: str = "", tint: str = INK) -> None:
    """Give a panel its title and axis labels."""
    wide, tall = np.divide(ax.bbox.size, ax.figure.dpi)
    ax.set_title(plain(title, int(13.5 * wide)), loc="left", y=1, size=10, weight="bold", c=tint)
    ax.set_xlabel(plain(x, int(13.5 * (wide + 0.4))), size=9.5, color=INK)
    ax.set_ylabel(plain(y, int(13.5 * (tall + 0.4))), size=9.5, color=INK)


def no_scale(ax: Axes) -> None:
    """Remove the vertical axis."""
    ax.yaxis.set_major_locator(NullLocator())
    ax.spines["left"].set_visible(False)


def name_rows(ax: Axes, names: Sequence[object], show: bool = True) -> np.ndarray:
    """Name the rows of a panel from the top down, and give their heights."""
    no_scale(ax)
    ax.set_ylim(len(names) - 0.4, -0.6)
    for row, text in enumerate(names if show else ()):
        where = ax.get_yaxis_transform()
        ax.text(-0.015, row, plain(text, 28), transform=where, ha="right", va="center", size=9)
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
