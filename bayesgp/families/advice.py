"""Signs that records which are being fitted as Gaussian would suit another family."""

import numpy as np
import pandas as pd

from bayesgp.errors import Note
from bayesgp.io.records import Records

BETTER = "better family"
_FEW_CLASSES = 11  # as on a scale of 0 to 10
_RECORDS_A_CLASS = 4
_HEAVY, _STANDARD_ERRORS = 1.0, 5  # of excess kurtosis


def better_family(records: Records, residuals: np.ndarray, factors: bool) -> tuple[Note, ...]:
    """A note that names it, if there is one. The fixed effects leave these `residuals`. A model
    with `factors` among environments takes no other family."""
    way = ", but only with --marker-by-environment all in place of factors" * factors
    values, trait = records.table["value"], records.trait
    whole = values[values % 1 == 0]
    classes = whole.nunique()
    nearly_whole = len(whole) >= 0.9 * len(values) and (values % 0.5 == 0).all()
    if nearly_whole and classes <= min(_FEW_CLASSES, len(values) / _RECORDS_A_CLASS):
        message = (
            f"{trait} has only {values.nunique()} values, and is fitted as Gaussian. If they are "
            "scores, --family ordinal suits them better"
        )
        if whole.min() == 0:
            message += "; if counts, negative_binomial or binomial"
        return (Note(BETTER, message + way),)
    kurtosis, count = _excess_kurtosis(records, residuals)
    if not kurtosis > max(_HEAVY, _STANDARD_ERRORS * np.sqrt(24 / max(count, 1))):
        return ()
    message = (
        f"{trait} has heavy tails (an excess kurtosis of {kurtosis:.1f}), so the Gaussian fit's "
        "intervals for its variances are too narrow. --family student_t discounts outliers"
    )
    if len(whole) == len(values) and values.min() == 0:
        message += "; counts suit negative_binomial"
    return (Note(BETTER, message + way),)


def in_joint_model(records: Records) -> tuple[Note, ...]:
    """A note if one of several traits has two values, since a joint model cannot be binary."""
    message = (
        f"{records.trait} has two values, and a joint model fits it as Gaussian. Its heritability "
        "and correlations are those of the records, not of a liability; `fit` takes it as binary"
    )
    return (Note(BETTER, message),) * (records.table["value"].nunique() == 2)


def _excess_kurtosis(records: Records, residuals: np.ndarray) -> tuple[float, int]:
    """That of the residuals, within lines if most have several records, and how many there are.
    Each trial is standardised, since unequal trials alone would look like heavy tails."""
    line, trial = (pd.factorize(records.table[name])[0] for name in ("line", "environment"))

    def standardised(values: np.ndarray, trial: np.ndarray) -> np.ndarray:
        squares = np.bincount(trial, values**2)[trial] / np.bincount(trial)[trial]
        return values / np.sqrt(np.where(squares > 0, squares, np.nan))

    scores, counts = standardised(residuals, trial), np.bincount(line)[line]
    if (several := counts > 2).mean() > 0.5:
        within = scores - np.bincount(line, np.nan_to_num(scores))[line] / counts
        scores = standardised(within[several] / np.sqrt(1 - 1 / counts[several]), trial[several])
    scores = scores[np.isfinite(scores)]
    return float((scores**4).sum() / max(len(scores), 1) - 3), len(scores)
