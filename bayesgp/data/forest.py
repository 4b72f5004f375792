"""Paper 1's imputation: the missForest algorithm (Stekhoven and Bühlmann 2012) on calls."""

import numpy as np

TREES, MOST_ROUNDS = 100, 10


def fill(dosage: np.ndarray, seed: int) -> np.ndarray:
    """Calls for one chromosome's markers, each from a random forest on all the others.

    `dosage` is lines × markers, and `seed` fixes the forests. Missing calls start at the mode.
    Markers are then imputed in turn, the best called first, and round after round until a round
    changes no fewer calls than the one before.
    """
    from sklearn import config_context
    from sklearn.ensemble import RandomForestClassifier

    missing = np.isnan(dosage)
    calls = np.rint(dosage)
    calls = np.where(
        missing, np.argmax([(calls == c).sum(axis=0) for c in range(3)], axis=0), calls
    )
    calls = calls.astype(np.float32)
    counts = missing.sum(axis=0)
    order = [j for j in np.argsort(counts, kind="stable") if counts[j] and np.ptp(calls[:, j])]
    random, changed_before = np.random.default_rng(seed), np.inf
    for _ in range(MOST_ROUNDS if calls.shape[1] > 1 else 0):
        before = calls.copy()
        for j in order:
            others, gap = np.delete(calls, j, axis=1), missing[:, j]
            forest = RandomForestClassifier(TREES, random_state=random.integers(2**31))
            with config_context(assume_finite=True, skip_parameter_validation=True):
                calls[gap, j] = forest.fit(others[~gap], calls[~gap, j]).predict(others[gap])
        changed = int(np.count_nonzero(calls != before))
        if not 0 < changed < changed_before:
            calls = before
            break
        changed_before = changed
    return np.where(missing, calls, dosage)
