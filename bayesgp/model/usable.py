"""Records that a model cannot use. They are set aside with a note."""

from dataclasses import replace

import numpy as np

from bayesgp.errors import InputError, Note
from bayesgp.io.records import Records
from bayesgp.model.spec import Spec


def complete_records(records: Records, spec: Spec) -> Records:
    """Without the records that lack a covariate or a weight."""
    for name in (*spec.covariates, *spec.factors, *filter(None, [spec.weights])):
        lacking = records.column(name).isna().to_numpy()
        if lacking.all():
            raise InputError(f"No record of {records.trait!r} has a value of {name!r}.")
        records = _set_aside(records, lacking, "incomplete records", f"lack {name!r}")
    return records


def without_copies(records: Records, spec: Spec) -> Records:
    """Without the repeats of a residual variance all of whose replicates agree exactly.

    Those are copies of one value, and would drive that variance to zero. The records must be
    sorted by line and environment.
    """
    line, environment, value = (
        records.table[c].to_numpy() for c in ("line", "environment", "value")
    )
    repeat = np.append(False, (line[1:] == line[:-1]) & (environment[1:] == environment[:-1]))
    differs = repeat & (value != np.roll(value, 1))
    real = (
        np.isin(environment, np.unique(environment[differs]))
        if spec.residual_by_environment
        else differs.any()
    )
    reason = "only repeat another of the same line and environment"
    return _set_aside(records, repeat & ~real, "copied records", reason)


def _set_aside(records: Records, mask: np.ndarray, topic: str, reason: str) -> Records:
    if not mask.any():
        return records
    rows = tuple(f"row {row}" for row in sorted(records.table["row"][mask]))
    note = Note(topic, f"{len(rows):,} records {reason} and were set aside", rows)
    return replace(records.take(~mask), notes=(*records.notes, note))
