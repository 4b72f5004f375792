"""Which page a result gets."""

from collections.abc import Mapping
from html import escape
from typing import Any


def report_html(result: object, run: Mapping[str, Any]) -> str:
    """One self-contained page."""
    notes = "".join(f"<li>{escape(note['message'])}</li>" for note in run.get("notes", ()))
    return f'<!doctype html><meta charset="utf-8">{notebook_html(result)}<ul>{notes}</ul>'


def notebook_html(result: object) -> str:
    """How a model or a result shows in Jupyter."""
    return f"<pre>{escape(str(result))}</pre>"
