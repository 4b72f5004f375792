"""Setting aside the records that cannot be measurements, and keeping real extremes."""

import re
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bayesgp.data.duplicates import first_near_copy
from bayesgp.data.extremes import OUTLIER_SDS, are_scores, find_extremes, require_one_unit
from bayesgp.errors import InputError, Note
from bayesgp.io.genotypes import Genotypes
from bayesgp.io.names import tally
from bayesgp.io.records import SCREENED, Records, require_variation

SEVERAL_LINES = 3

# Rule → what it sets aside, and the option that keeps it.
RULES = {
    "zeros": ("zeros that seem to mean 'not measured'", "--keep-zeros"),
    "outliers": (f"over {OUTLIER_SDS} SD from the rest of the environment", "--keep-outliers"),
    "constant": ("in an environment where every value is the same", "--keep-constant"),
}
KEEP_ALL: dict[str, Any] = {f"keep_{rule}": True for rule in RULES}  # for records screened already

_NEVER_ZERO = re.compile(
    r"(?i)^(?!.*(surviv|emerg|yield|lodg)).*"
    r"(height|(test|kernel|seed|hectolit\w+).?w(eigh)?t|\bt[gk]w\b|protein|moisture|anthesis"
    r"|heading|flowering|maturity|(\b|_)(date|days?)(\b|_))"
)


def screen(records: Records, genotypes: Genotypes | None = None, /, **keep: bool) -> Records:
    """The records without false zeros, gross errors and constant environments, with notes.

    The arguments are those of `find_faults`.
    """
    require_variation(records)
    faults, notes = find_faults(records, genotypes, **keep)
    if not notes:
        return records
    kept = np.ones(len(records), bool)
    for places in faults.values():
        kept[places] = False
    if not kept.any():
        raise InputError(
            f"{records.trait!r} has no variation within any environment. Choose another trait."
        )
    return replace(
        records.take(kept), notes=(*records.notes, *notes, *heavy_losses(records, ~kept))
    )


def find_faults(
    records: Records,
    genotypes: Genotypes | None = None,
    *,
    keep_zeros: bool = False,
    keep_outliers: bool = False,
    keep_constant: bool = False,
    keep_scores: bool = False,
) -> tuple[dict[str, np.ndarray], list[Note]]:
    """The positions of the records that each of `RULES` sets aside, and notes that list them.

    With `genotypes`, near copies of a line vouch for its extremes. Each `keep_*` turns a rule off.
    A trial in other units is refused, unless `keep_outliers`. A trial of equal scores cannot rank
    lines, so no model uses it. But its values are real, and `keep_scores` keeps them in the data.
    """
    if SCREENED in records.table:
        return {}, []
    table = records.table.reset_index(drop=True)
    faults, notes = {}, []
    zeros = table["value"].to_numpy() == 0
    real_zeros = table.index[zeros & keep_zeros]
    never_zero = bool(_NEVER_ZERO.search(records.trait))
    if zeros.any() and not keep_zeros and _zeros_stand_apart(table, never_zero):
        if not never_zero:
            real_zeros = _real_zeros(table, genotypes)
        faults["zeros"] = table.index[zeros].difference(real_zeros)
        table = _without(table, faults["zeros"])
    if not keep_outliers:
        measured = _without(table, real_zeros)
        require_one_unit(measured, records.trait)
        faults["outliers"], real = find_extremes(measured, genotypes)
        table = _without(table, faults["outliers"])
        if len(real := real if keep_zeros else real.union(real_zeros)):
            message = f"Kept {{n}} extreme value[s] of {records.trait} that may well be real"
            notes.append(Note("extremes", tally(message, len(real)), describe(records, real)))
    if not keep_constant:
        faults["constant"] = flat = _constant(table)
        if (
            keep_scores
            and len(flat)
            and len(real := flat.intersection(table.index[are_scores(table)]))
        ):
            faults["constant"] = flat.difference(real)
            message = (
                f"Kept {len(real):,} equal scores of {records.trait}{records.by_trial(real)}. "
                "They cannot rank lines, so models leave them out"
            )
            notes.append(Note("constant", message))
    found = {rule: places.to_numpy() for rule, places in faults.items() if len(places)}
    return found, [*(_fault_note(records, *fault) for fault in found.items()), *notes]


def heavy_losses(records: Records, lost: np.ndarray) -> list[Note]:
    """Notes that name each trial and each line of which the mask `lost` takes most records."""
    notes = []
    for column, word in (("environment", "trial"), ("line", "line")) if lost.any() else ():
        counts = pd.Series(lost).groupby(records.table[column].array).agg(["sum", "size"])
        heavy = counts[(2 * counts["sum"] > counts["size"]) & (counts.index != "")]
        if len(heavy):
            message = f"{{n}} {word}[s] lost most of [its|their] records of {records.trait}"
            items = tuple(f"{name} ({gone} of {had})" for name, gone, had in heavy.itertuples())
            notes.append(Note(f"{word}s lost", tally(message, len(heavy)), items))
    return notes


def describe(records: Records, places: np.ndarray | pd.Index) -> tuple[str, ...]:
    """The `records` at the positions `places`, as a person would look them up."""
    chosen = records.table[["line", "environment", "value"]].iloc[places].itertuples(index=False)
    return tuple(
        f"{row} ({line}{' in ' if environment else ''}{environment}: {value:g})"
        for row, (line, environment, value) in zip(records.places(places), chosen, strict=True)
    )


def _without(table: pd.DataFrame, rows: pd.Index) -> pd.DataFrame:
    return table.drop(rows) if len(rows) else table


def _fault_note(records: Records, rule: str, places: np.ndarray) -> Note:
    what, option = RULES[rule]
    count = tally("{n} record[s]", len(places))
    message = f"Set aside {count} of {records.trait}{records.by_trial(places)}, {what}"
    return Note(rule, f"{message} ({option} keeps them)", describe(records, places))


def _zeros_stand_apart(table: pd.DataFrame, never_zero: bool) -> bool:
    """Whether zero is far below a trait that is no score: 99% of the other values exceed half
    their trial's median."""
    rest = table[table["value"] != 0]
    medians = rest["value"].groupby(rest["environment"]).transform("median")
    continuous = never_zero or rest["value"].nunique() >= 10
    return bool(continuous and ((rest["value"] > medians / 2) & (medians > 0)).mean() >= 0.99)


def _real_zeros(table: pd.DataFrame, genotypes: Genotypes | None) -> pd.Index:
    """The zeros that repeat for a line, or its near copies, more than chance would have them.

    If zeros fell at random at the rate p, then the lines with one zero, over the records of lines
    with none, would estimate p / (1 - p). Dead lines have no part in that estimate. Where most
    zeros repeat, zero is a value of the trait, and the lone ones stay too.
    """
    from scipy.special import bdtrc

    zero = table["value"] == 0
    share = zero.groupby(table["environment"]).transform("mean")
    zero = zero[(share > 0) & (share <= 0.5)]  # the trials in which a zero could be real
    if not zero.any():
        return zero.index
    line = table["line"][zero.index]
    kin = first_near_copy(line[zero], genotypes).groupby(line[zero]).first()
    line = line.map(kin).fillna(line)
    counts = zero.groupby(line).agg(["sum", "size"])
    lone = (counts["sum"] == 1).sum() + 0.1
    rate = lone / (lone + counts["size"][counts["sum"] == 0].sum())
    chance = bdtrc(counts["sum"] - 1, counts["size"], rate)
    dead = counts.index[(counts["sum"] > 1) & (chance * (counts["size"] > 1).sum() < 0.05)]
    real = zero & line.isin(dead)
    return zero.index[zero if 3 * real.sum() >= 2 * zero.sum() else real]


def _constant(table: pd.DataFrame) -> pd.Index:
    values, trial = table["value"].to_numpy(), pd.factorize(table["environment"])[0]
    first = values[np.unique(trial, return_index=True)[1]]
    alike = np.bincount(trial, values != first[trial])[trial] == 0
    if not alike.any():
        return table.index[:0]
    flat = table[alike]
    return flat.index[flat.groupby("environment")["line"].transform("nunique") >= SEVERAL_LINES]
