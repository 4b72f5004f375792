"""A plot as a report shows it: a picture for each panel, and a key for the page to set as text.

Text stays text in the pictures, so the browser draws any script in its own fonts.
"""

import warnings
from base64 import b64encode
from collections.abc import Sequence
from dataclasses import dataclass
from io import StringIO
from typing import Any

import matplotlib
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.backends.backend_svg import RendererSVG
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.markers import MarkerStyle
from matplotlib.path import Path
from matplotlib.ticker import ScalarFormatter
from matplotlib.transforms import Affine2D

from bayesgp.report import canvas
from bayesgp.report.page import Plot

_STYLE: Any = {"svg.fonttype": "none", "svg.hashsalt": "bayesgp", "font.family": "DejaVu Sans"}
_FONTS = "<style>text{font-family:system-ui,'Segoe UI',Arial,sans-serif!important}</style></svg>"
_TICK, _NUMBER = f"stroke:{canvas.GREY};stroke-width:.8", f"font-size:9px;fill:{canvas.INK}"
_DASHES = {"-": "none", "--": "5 3", ":": "1.5 2.5", "-.": "5 2 1.5 2"}
_KEY_SIZE = Affine2D().scale(6.5, -6.5)


@dataclass(frozen=True)
class Picture:
    """`images` are addresses that hold their own data. `key` gives each label the attributes of
    its symbol's SVG paths. A `wide` picture is too large for a phone, and scrolls there."""

    images: list[str]
    key: dict[str, list[dict[str, str]]]
    wide: bool


def picture(plot: Plot) -> Picture:
    """Draw a plot, in matplotlib's default style whatever the user's."""
    with matplotlib.rc_context(), warnings.catch_warnings(), canvas.for_report():
        matplotlib.rcdefaults()
        matplotlib.rcParams.update(_STYLE)
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")
        figure = plot.draw()
        figure.set_dpi(72)
        wide = not canvas.is_tiled(figure)
        tiles: list[Sequence[Artist]] = (
            [[figure]] if wide else [[ax, *figure.texts] for ax in figure.axes]
        )
        key = {label: _symbol(entry) for label, entry in getattr(figure, "key", {}).items()}
        return Picture([_image(figure, artists) for artists in tiles], key, wide)


class _Renderer(RendererSVG):
    """Leaves out the slow work that a browser has no use for."""

    def open_group(self, s: str, gid: str | None = None) -> None:
        pass

    def close_group(self, s: str) -> None:
        pass

    def get_text_width_height_descent(self, s: str, prop: Any, ismath: Any) -> Any:
        size = prop.get_size_in_points()
        return 72 * canvas.inches(s, size), 0.97 * size, 0.21 * size

    def draw_markers(
        self,
        gc: Any,
        marker_path: Path,
        marker_trans: Any,
        path: Path,
        trans: Any,
        rgbFace: Any = None,
    ) -> None:
        """A cloud of dots is one line with a dot at each corner. Dots that coincide count once."""
        if marker_path is not Path.unit_circle() or gc.get_linewidth() or len(path) < 10:
            return super().draw_markers(gc, marker_path, marker_trans, path, trans, rgbFace)
        points, box = trans.transform(path.vertices), gc.get_clip_rectangle()
        inside = np.isfinite(points).all(axis=1)
        if box is not None:
            inside &= ((box.min - 1 <= points) & (points <= box.max + 1)).all(axis=1)
        x, y = np.round(2 * points[inside].T) / 2
        corners = np.unique(x + 1j * (self.height - y)).tolist()
        radius, tint = f"{marker_trans.get_matrix()[0, 0]:g}", to_hex(rgbFace, keep_alpha=True)
        name = f"dot{tint[1:]}r{radius}"
        self.writer.start("marker", id=name, overflow="visible")
        self.writer.element("circle", r=radius, fill=tint)
        self.writer.end()
        listed = " ".join(f"{corner.real:g},{corner.imag:g}" for corner in corners)
        self.writer.element("polyline", points=listed, style=f"fill:none;marker:url(#{name})")

    def draw_scale(self, axis: Any) -> None:
        """An axis of plain numbers, as `canvas.panels` styles it. matplotlib would make five
        artists for each tick, which is a third of the time that a plot takes."""
        (low, high), places = sorted(axis.get_view_interval()), axis.get_majorticklocs()
        box, margin = axis.axes.bbox, 1e-9 * (high - low)
        for place, label in zip(places, axis.major.formatter.format_ticks(places), strict=True):
            if not low - margin <= place <= high + margin:
                continue
            x, y = axis.axes.transData.transform((place, place))
            if axis.axis_name == "x":
                x, y, mark, shift, side = x, self.height - box.y0, "v3", (0.0, 13.4), "middle"
            else:
                x, y, mark, shift, side = box.x0, self.height - y, "h-3", (-6.5, 3.3), "end"
            self.writer.element("path", d=f"M{x:.1f} {y:.1f}{mark}", style=_TICK)
            where = {"x": f"{x + shift[0]:.1f}", "y": f"{y + shift[1]:.1f}"}
            self.writer.element("text", label, style=f"{_NUMBER};text-anchor:{side}", **where)
        axis.label.draw(self)


def _axes_of(artist: Any) -> list[Axis]:
    return [artist.xaxis, artist.yaxis] if isinstance(artist, Axes) and artist.axison else []


def _has_plain_numbers(axis: Any) -> bool:
    """Whether an axis is as `canvas.panels` made it, with no power of ten to stand beside it."""
    formatter, style = axis.major.formatter, axis.get_tick_params()
    if type(formatter) is not ScalarFormatter or not axis.get_visible():
        return False
    formatter.set_locs(axis.get_majorticklocs())
    labelled = style.get("labelbottom", True) and style.get("labelleft", True)
    return labelled and not (formatter.get_offset() or style["gridOn"] or len(axis.minor.locator()))


def _image(figure: Figure, artists: Sequence[Artist]) -> str:
    text, unsigned = StringIO(), dict.fromkeys(("Creator", "Date", "Format", "Type"))
    width, height = figure.bbox.size
    renderer = _Renderer(width, height, text, image_dpi=160, metadata=unsigned)
    for artist in artists:
        scales = [axis for axis in _axes_of(artist) if _has_plain_numbers(axis)]
        for axis in scales:
            axis.set_visible(False)
        artist.draw(renderer)
        for axis in scales:
            renderer.draw_scale(axis)
    renderer.finalize()
    svg = text.getvalue().replace("</svg>", _FONTS)
    return f"data:image/svg+xml;base64,{b64encode(svg.encode()).decode()}"


def _symbol(entry: Any) -> list[dict[str, str]]:
    """Paths in a box of 24 by 12, whose middle is the origin."""
    if not isinstance(entry, Line2D):
        fill = to_hex(np.reshape(entry.get_facecolor(), (-1, 4))[0], keep_alpha=True)
        return [{"d": "M-10-5h20v10h-20z", "fill": fill}]
    paths, marker = [], MarkerStyle(entry.get_marker())
    if dashes := _DASHES.get(str(entry.get_linestyle())):
        paths.append(
            {"d": "M-12 0h24", "stroke": to_hex(entry.get_color()), "stroke-dasharray": dashes}
        )
    if marker:
        shape = marker.get_path().transformed(marker.get_transform()).transformed(_KEY_SIZE)
        outlines: Any = shape.to_polygons(closed_only=False)
        steps = "".join("M" + " ".join(f"{x:.1f},{y:.1f}" for x, y in own) for own in outlines)
        fill, edge = to_hex(entry.get_markerfacecolor()), to_hex(entry.get_markeredgecolor())
        paths.append({"d": steps, "fill": fill, "stroke": edge})
    return paths
