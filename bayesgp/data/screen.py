"""Setting aside the records that cannot be measurements."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bayesgp.errors import InputError, Note
from bayesgp.io.names import tally
from bayesgp.io.records import Records, require_variation

OUTLIER_SDS = 8
SEVERAL_LINES = 3

# Rule → what it sets aside, and the option that keeps it.
RULES = {
    "zeros": ("zeros that seem to mean 'not measured'", "--keep-zeros"),
    "outliers": (f"over {OUTLIER_SDS} SD from the environment's mean", "--keep-outliers"),
    "constant": ("in an environment where every value is the same", "--keep-constant"),
}
KEEP_ALL: dict[str, Any] = {f"keep_{rule}": True for rule in RULES}  # for records screened already


def screen(
    records: Records,
    *,
    keep_zeros: bool = False,
    keep_outliers: bool = False,
    keep_constant: bool = False,
) -> Records:
    """The records without false zeros, gross outliers and constant environments, with notes."""
    require_variation(records)
    faults = find_faults(
        records, keep_zeros=keep_zeros, keep_outliers=keep_outliers, keep_constant=keep_constant
    )
    if not faults:
        return records
    keep = np.ones(len(records), bool)
    keep[np.concatenate(list(faults.values()))] = False
    if not keep.any():
        raise InputError(
            f"{records.trait!r} has no variation within any environment. Choose another trait."
        )
    notes = (fault_note(records, rule, places) for rule, places in faults.items())
    return replace(records.take(keep), notes=(*records.notes, *notes))


def find_faults(
    records: Records,
    *,
    keep_zeros: bool = False,
    keep_outliers: bool = False,
    keep_constant: bool = False,
) -> dict[str, np.ndarray]:
    """The positions of the records that each of `RULES` sets aside, for the rules that do."""
    values = records.table["value"].to_numpy(float)
    groups = pd.factorize(records.table["environment"])[0]
    left, faults = np.arange(len(values)), {}
    rules = (
        ("zeros", keep_zeros, lambda: _false_zeros(values[left])),
        ("outliers", keep_outliers, lambda: _outliers(values[left], groups[left])),
        ("constant", keep_constant, lambda: _constant(values, groups, records.table, left)),
    )
    for rule, keep, find in rules:
        if not keep and len(left) and (found := find()).any():
            faults[rule], left = left[found], left[~found]
    return faults


def fault_note(records: Records, rule: str, places: np.ndarray) -> Note:
    """The note that lists what one rule set aside."""
    what, option = RULES[rule]
    count = tally("{n} record[s]", len(places))
    message = f"Set aside {count} of {records.trait}, {what}"
    return Note(rule, f"{message} ({option} keeps them)", describe(records, places))


def describe(records: Records, places: np.ndarray) -> tuple[str, ...]:
    """Records as a person would look them up."""
    names = ("row", "line", "environment", "value")
    columns = (records.table[name].array[places].tolist() for name in names)
    return tuple(
        f"row {row} ({line}{' in ' if environment else ''}{environment}: {value:g})"
        for row, line, environment, value in zip(*columns, strict=True)
    )


def _false_zeros(values: np.ndarray) -> np.ndarray:
    """Zeros far below a continuous trait: 99% of the rest exceed half their positive median."""
    zero = values == 0
    if zero.any() and (positive := values[values > 0]).size and len(np.unique(values)) > 10:
        return zero & (np.mean(values[~zero] > np.median(positive) / 2) >= 0.99)
    return np.zeros_like(zero)


def _outliers(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Records too far from their environment's mean, found one at a time, the farthest first.

    Leaving out a record that is d from the mean of its n moves it to dn/(n-1) from the mean of the
    rest, and takes d²n/(n-1) from the sums of squares. That subtraction loses its precision for a
    huge error, so it only nominates a record; the verdict comes from sums made without it.
    """
    out = np.zeros(len(values), bool)
    counts, means, squares = _moments(values, groups, ~out)
    while True:
        n, deviation = counts[groups], values - means[groups]
        stretch = n / np.maximum(n - 1, 1)
        share = deviation**2 * stretch
        own = np.where(n > 2, (squares[groups] - share) / np.maximum(n - 2, 1), 0)
        pooled = (squares.sum() - share) / max(_freedom(counts) - 1, 1)
        variance = np.maximum(np.maximum(own, pooled), squares.sum() * 1e-30 + 1e-300)
        scores = np.where(out, 0, share * stretch / variance)
        worst = scores.argmax()
        if scores[worst] <= OUTLIER_SDS**2:
            return out
        out[worst], group = True, groups[worst]
        counts, means, squares = _moments(values, groups, ~out)
        spread = max(
            squares[group] / max(counts[group] - 1, 1), squares.sum() / max(_freedom(counts), 1)
        )
        measurable = spread > (1e-12 * np.abs(means).max()) ** 2  # else the rest are all alike
        if not measurable or (values[worst] - means[group]) ** 2 <= OUTLIER_SDS**2 * spread:
            out[worst] = False
            return out


def _moments(values: np.ndarray, groups: np.ndarray, used: np.ndarray) -> tuple[np.ndarray, ...]:
    counts = np.bincount(groups, used)
    means = np.bincount(groups, values * used) / np.maximum(counts, 1)
    return counts, means, np.bincount(groups, ((values - means[groups]) * used) ** 2)


def _freedom(counts: np.ndarray) -> float:
    return counts.sum() - np.count_nonzero(counts)


def _constant(
    values: np.ndarray, groups: np.ndarray, table: pd.DataFrame, left: np.ndarray
) -> np.ndarray:
    values, groups = values[left], groups[left]
    example = np.zeros(groups.max() + 1)
    example[groups] = values
    flat = np.bincount(groups, values != example[groups]) == 0
    flat &= np.bincount(groups) >= SEVERAL_LINES
    for group in np.flatnonzero(flat):
        flat[group] = len(set(table["line"].array[left[groups == group]])) >= SEVERAL_LINES
    return flat[groups]
