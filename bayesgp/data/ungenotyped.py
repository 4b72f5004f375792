"""The plots of checks and other lines without genotypes, which a model of trials keeps."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd

from bayesgp.data.screen import RULES, describe
from bayesgp.errors import Note
from bayesgp.io.names import respellings, tally
from bayesgp.io.records import Records

_TOPIC = "names unmatched"


def joined(records: Records) -> Records:
    """The `records`, with any ungenotyped ones after them in one table."""
    if records.ungenotyped is None:
        return records
    table = pd.concat([records.table, records.ungenotyped], ignore_index=True)
    return replace(records, table=table, ungenotyped=None)


def with_values(records: Records, values: np.ndarray) -> Records:
    """The `records` with other `values`. Any ungenotyped ones stay if those go on to them."""
    own, rest = np.split(np.asarray(values), [len(records)])
    others = records.ungenotyped
    others = others.assign(value=rest) if others is not None and len(rest) else None
    return replace(records, table=records.table.assign(value=own), ungenotyped=others)


def complete_ungenotyped(records: Records, factors: list[str], numbers: list[str]) -> pd.DataFrame:
    """The ungenotyped records in known trials and levels of the `factors`, with all `numbers`."""
    if (others := records.ungenotyped) is None:
        return records.table[:0]
    both, own = joined(records), len(records)
    kept = others["environment"].isin(records.table["environment"].unique()).to_numpy()
    for name in factors:
        levels = both.levels(name)
        kept = kept & levels[own:].isin(levels[:own].unique()).to_numpy()
    for name in numbers:
        kept = kept & ~np.isnan(pd.to_numeric(both.column(name)[own:], errors="coerce"))
    return others[np.asarray(kept)]


def with_ungenotyped(
    records: Records,
    others: pd.DataFrame,
    screen: Callable[[Records], Records],
    most: int | None = None,
) -> Records:
    """The `records`, with those `others` that pass a `screen` beside them. Of too many lines, the
    `most` that have the most plots stay."""
    if others.empty:
        return replace(records, ungenotyped=None)
    others = others.assign(line=others["line"].replace(respellings(others["line"])), _other=True)
    both = joined(replace(records, notes=(), ungenotyped=others))
    passed = screen(both)
    kept = passed.table[passed.table["_other"].notna()].drop(columns="_other")
    kept = kept.sort_values(["line", "environment", "value"])
    plots = kept["line"].value_counts(sort=False)
    kept = kept[kept["line"].isin(plots.nlargest(most or len(plots)).index)]
    given = len(others if records.ungenotyped is None else records.ungenotyped)
    notes = [_kept(note, len(kept), given) for note in records.notes]
    for note in passed.notes:
        if note.topic in RULES:
            theirs = set(describe(both, np.arange(len(records), len(both))))
            if items := tuple(item for item in note.items if item in theirs):
                message = tally("Set aside {n} record[s] of lines without genotypes", len(items))
                notes.append(Note(note.topic, f"{message}, {RULES[note.topic][0]}", items))
    others = kept.reset_index(drop=True)
    return replace(records, notes=tuple(notes), ungenotyped=others if len(others) else None)


def _kept(note: Note, kept: int, given: int) -> Note:
    """The note that ungenotyped lines were set aside, corrected."""
    if note.topic != _TOPIC or not kept:
        return note
    share = f"{kept:,} of their {given:,} records" if kept < given else "Their records"
    fate = f"{share} stay in the model to link the trials and map the fields, but get no line value"
    return replace(note, message=f"{note.message.partition(', so ')[0]}. {fate}")
