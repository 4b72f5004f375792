"""A page as HTML. The templates escape all that they are given, except what `_cells` escapes."""

import re
from base64 import b64encode
from dataclasses import dataclass
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup, escape

from bayesgp.report.glossary import words_of
from bayesgp.report.page import Page, Plot, Table

_TEMPLATES = Path(__file__).parent / "templates"
MOST_ROWS = 50_000  # of a table that can be searched
_PHONE, _WIDEST = 42, 112  # characters, of a table that fits a phone, and a sheet of paper
_LONGEST = 24  # characters, of a name that is never broken
_HYPHENATED = re.compile(rf"(?<!\S)(?=\S*[-–/]\S)(\S{{2,{_LONGEST}}})(?!\S)")


@dataclass(frozen=True)
class Grid:
    """Columns of a table, `width` characters in all. `header` has each one's name and class."""

    header: list[tuple[str, str]]
    rows: list[Markup]
    width: int

    @property
    def size(self) -> str:
        """The class "broad" if it is too wide for a phone, or "vast" if for paper even in small
        type. There its rows are stacked."""
        return "vast" if self.width > 1.15 * _WIDEST else "broad" if self.width > _PHONE else ""

    @property
    def labels(self) -> str:
        """The columns' names as CSS variables, which label the cells of a stacked row."""
        names = (re.sub(r"[^\w ]", lambda m: f"\\{ord(m[0]):06x}", name) for name, _ in self.header)
        return "".join(f"--c{k}: '{name}'; " for k, name in enumerate(names, 1))


def report(page: Page, **values: Any) -> str:
    """A whole report. It needs no other file and no network, and reads without its script."""
    sections = page.sections() if callable(page.sections) else page.sections
    script, style, stacked = (
        Markup((_TEMPLATES / name).read_text("utf-8"))
        for name in ("report.js", "report.css", "stacked.css")
    )
    return _template("report.html").render(
        page=page,
        sections=sections,
        glossary=page.glossary | words_of(page, sections),
        style=style,
        stacked=stacked,
        script=script,
        script_hash=b64encode(sha256(script.encode()).digest()).decode(),
        **values,
    )


def summary(page: Page) -> str:
    """A page's findings and main table, for Jupyter."""
    return _template("notebook.html").render(page=page)


def grids(table: Table, every: bool = False) -> list[Grid]:
    """A table's first rows, or `every` row. One too wide for paper is cut into several, which all
    start with its first column. A table that can be searched stays whole. Empty columns go."""
    names, texts = table.columns, table.cells(MOST_ROWS if every else table.most)
    header: list[tuple[str, str]] = []
    columns, widths = [], []
    for (name, number), cells in zip(names, texts, strict=True):
        if header and cells and not any(cells):
            continue
        longest = max(map(len, "\n".join(cells).split("\n")))
        kind = "" if number else "text long" if longest > _LONGEST else "text"
        header.append((name, kind))
        columns.append(_cells(cells, kind))
        widths.append(2 + max(min(longest, _LONGEST), *map(len, re.split("[ _]", f"{name} "))))
    groups = [[0]]
    for place, width in enumerate(widths[1:], 1):
        if not every and width + sum(widths[k] for k in groups[-1]) > _WIDEST:
            groups.append([0])
        groups[-1].append(place)
    found = []
    for group in groups:
        by_row = zip(*(columns[k] for k in group), strict=True)
        rows = [Markup(f"<tr>{''.join(row)}\n") for row in by_row]
        found.append(Grid([header[k] for k in group], rows, sum(widths[k] for k in group)))
    return found


def unbroken(text: str) -> Markup:
    """Text in which a name such as KS12-34 does not break at its hyphen."""
    pieces = [escape(piece) for piece in _HYPHENATED.split(text)]
    pieces[1::2] = [Markup('<span class="name">{}</span>').format(name) for name in pieces[1::2]]
    return Markup("").join(pieces)


def _cells(cells: list[str], kind: str) -> list[str]:
    """The end tags are left out, as HTML allows: a long table has a third fewer bytes."""
    if not kind:
        return [f"<td>{cell}" for cell in cells]
    safe = unbroken if "long" in kind else escape
    return [f'<td class="{kind}">{safe(cell)}' for cell in cells]


def _picture(plot: Plot) -> Any:
    from bayesgp.report.picture import picture  # Jupyter's summaries need no SVG

    return picture(plot)


@cache
def _template(name: str) -> jinja2.Template:
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_TEMPLATES),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"picture": _picture, "grids": grids, "unbroken": unbroken}
    return templates.get_template(name)
