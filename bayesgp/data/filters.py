"""The papers' filters on markers, lines and plots. Each says what it removed, and why."""

from dataclasses import dataclass, fields

import numpy as np
import pandas as pd

from bayesgp.data.imputation import chromosome_columns
from bayesgp.errors import InputError
from bayesgp.io.genotypes import Genotypes
from bayesgp.io.maps import in_base_pairs
from bayesgp.io.records import Records

_ROUNDING = 1e-9
_ROWS_AT_ONCE = 64


@dataclass(frozen=True)
class Thresholds:
    """The defaults filter nothing. Shares run from 0 to 1."""

    min_maf: float = 0
    max_marker_missing: float = 1
    max_marker_heterozygous: float = 1
    max_line_missing: float = 1
    max_line_heterozygous: float = 1
    min_distance: float = 0
    max_plot_sd: float = 0  # 0 is no limit
    min_trials: int = 1

    def __post_init__(self) -> None:
        for field in fields(self):
            share = field.name.endswith(("missing", "heterozygous"))
            most = 0.5 if field.name == "min_maf" else 1 if share else np.inf
            if not 0 <= (value := getattr(self, field.name)) <= most:
                allowed = (
                    "0 or more" if most == np.inf else f"a share from 0 to {most} (5% is 0.05)"
                )
                raise InputError(f"--{field.name.replace('_', '-')} is {value:g}. Give {allowed}.")


PRESETS = {
    "standard": Thresholds(0.01, 0.3, 0.1, 0.5, 0.2),  # paper 1's, without its rules for plots
    "paper1": Thresholds(0.01, 0.3, 0.1, 0.5, 0.2, max_plot_sd=4, min_trials=2),
    "paper2": Thresholds(0.05, 0.5, 0.1, min_distance=64),
    "none": Thresholds(),
}


def removals(
    kind: str, names: object, reason: object, value: object, **more: object
) -> pd.DataFrame:
    """Rows of `removed.csv` for `names` of a `kind`, with the `reason` and the failing `value`."""
    return pd.DataFrame(
        {"kind": kind, "name": np.asarray(names), "reason": reason, "value": value, **more}
    )


def filter_calls(genotypes: Genotypes, limits: Thresholds) -> tuple[Genotypes, list[pd.DataFrame]]:
    """The `genotypes` within the `limits`, and tables of the `removals`.

    Markers are filtered, then lines, until neither changes. Fixed-only markers are exempt.
    """
    panel = ~genotypes.markers["fixed_only"].to_numpy(bool)
    lines, markers = np.ones(len(genotypes.lines), bool), panel.copy()
    removed: list[pd.DataFrame] = []

    def apply(kind: str, kept: np.ndarray, names: pd.Index, *rules: tuple) -> bool:
        before = kept.sum()
        for what, values, side, limit in rules:
            out = kept & ((values - limit) * (1 if side == "over" else -1) > _ROUNDING)
            removed.append(removals(kind, names[out], f"{what} {side} {limit:g}", values[out]))
            kept &= ~out
        if before and not kept.any():
            counts = pd.concat(removed).query("kind == @kind")["reason"].value_counts()
            causes = "; ".join(f"{why}: {n:,}" for why, n in counts.items())
            raise InputError(
                f"The filters leave no {kind} ({causes}). Loosen them, or use --preset none."
            )
        return kept.sum() < before

    changed = limits != PRESETS["none"] and panel.any()
    while changed:
        missing, heterozygous, maf = _rates(genotypes.dosage, lines, markers, axis=0)
        apply(
            "marker",
            markers,
            genotypes.markers.index,
            ("missing calls", missing, "over", limits.max_marker_missing),
            ("heterozygous calls", heterozygous, "over", limits.max_marker_heterozygous),
            ("minor allele frequency", maf, "under", limits.min_maf),
        )
        missing, heterozygous, _ = _rates(genotypes.dosage, lines, markers, axis=1)
        changed = apply(
            "line",
            lines,
            genotypes.lines,
            ("missing calls", missing, "over", limits.max_line_missing),
            ("heterozygous calls", heterozygous, "over", limits.max_line_heterozygous),
        )
    markers |= ~panel
    if lines.all() and markers.all():
        return genotypes, removed
    return genotypes.take(slice(None) if lines.all() else lines, markers), removed


def _rates(
    dosage: np.ndarray, lines: np.ndarray, markers: np.ndarray, axis: int
) -> tuple[np.ndarray, ...]:
    """The share missing, the share of calls that are heterozygous, and the MAF."""
    sums = np.zeros((3, dosage.shape[1 - axis]))
    for start in range(0, len(dosage), _ROWS_AT_ONCE):
        part = slice(start, start + _ROWS_AT_ONCE)
        block = dosage[part]
        for k, values in enumerate((block >= 0, np.abs(block - 1) < 0.5, np.fmax(block, 0))):
            if axis == 0:
                sums[k] += lines[part].astype(np.float32) @ values.astype(np.float32, copy=False)
            else:
                sums[k, part] = values.astype(np.float32, copy=False) @ markers.astype(np.float32)
    calls = np.maximum(sums[0], 1)
    missing, frequency = 1 - sums[0] / (markers if axis else lines).sum(), sums[2] / calls / 2
    return missing, sums[1] / calls, np.minimum(frequency, 1 - frequency)


def call_quality(read: Genotypes, kept: Genotypes) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Each marker's and each line's rates as they were read, and whether it was kept."""
    lines, panel = np.ones(len(read.lines), bool), ~read.markers["fixed_only"].to_numpy(bool)
    missing, heterozygous, maf = _rates(read.dosage, lines, panel, axis=0)
    by_marker = read.markers[["chromosome", "subgenome"]].assign(
        maf=maf,
        missing=missing,
        heterozygous=heterozygous,
        kept=read.markers.index.isin(kept.markers.index),
    )
    missing, heterozygous, _ = _rates(read.dosage, lines, panel if panel.any() else ~panel, axis=1)
    by_line = pd.DataFrame({"line": read.lines, "missing": missing, "heterozygous": heterozygous})
    return by_marker.reset_index(), by_line.assign(kept=read.lines.isin(kept.lines))


def find_redundant(genotypes: Genotypes, distance: float) -> pd.DataFrame | None:
    """The `removals` of markers under `distance` bp after a kept one with the same information.

    That is the same calls in `genotypes`, or their opposites. None where the map is not in base
    pairs.
    """
    markers = genotypes.markers
    positions, rows = markers["position"].to_numpy(), []
    if not in_base_pairs(positions):
        return None
    for columns in chromosome_columns(markers, ~markers["fixed_only"].to_numpy(bool))[0]:
        near: list[int] = []
        for j in columns.tolist():
            near = [k for k in near if positions[j] - positions[k] < distance]
            twin = next(
                (k for k in near if _alike(genotypes.dosage[:, j], genotypes.dosage[:, k])), None
            )
            if twin is None:
                near.append(j)
            else:
                why = f"redundant with {markers.index[twin]}, under {distance:g} bp away"
                rows.append((markers.index[j], why, positions[j] - positions[twin]))
    return removals("marker", *(zip(*rows, strict=True) if rows else ([], [], [])))


def _alike(first: np.ndarray, second: np.ndarray) -> bool:
    gaps = (np.abs(first - second), np.abs(first + second - 2))
    return any(np.fmax.reduce(gap) < 0.01 for gap in gaps)


def filter_plots(records: Records, limits: Thresholds) -> np.ndarray:
    """Why each of the `records` fails the `limits`, or "": too far out, or in too few trials."""
    table, reasons = records.table, np.full(len(records), "", object)
    if limits.max_plot_sd:
        values = table["value"]
        far = (values - values.mean()).abs() > limits.max_plot_sd * values.std()
        reasons[far] = f"over {limits.max_plot_sd:g} SD from the grand mean"
    if table["environment"].nunique() >= limits.min_trials:
        trials = table["environment"].where(reasons == "")
        trials = trials.groupby(table["line"]).transform("nunique")
        few = (reasons == "") & (trials < limits.min_trials).to_numpy()
        reasons[few] = f"line in fewer than {limits.min_trials} trials"
    return reasons
