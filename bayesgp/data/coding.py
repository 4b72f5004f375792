"""From dosages to centred marker scores, in the same way for training lines and later ones."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.linalg import eigh

from bayesgp import cores
from bayesgp.errors import InputError

_CHUNK = 2048
_RARE = 0.04  # the variance of a marker whose allele 1% of inbred lines have


def chunks(places: np.ndarray) -> Iterator[np.ndarray]:
    """Markers a few thousand at a time, which bounds the memory of their scores."""
    yield from np.array_split(places, max(1, -(-len(places) // _CHUNK)))


def marker_moments(dosage: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean and variance of each marker's calls; zero where it has none."""

    def sums(start: int) -> np.ndarray:
        block = dosage[start : start + 128]
        missing = np.isnan(block)
        block = np.where(missing, 0, block).astype(float)
        squares = np.einsum("ij,ij->j", block, block)
        return np.stack([len(block) - missing.sum(axis=0), block.sum(axis=0), squares])

    count, total, squares = np.sum(cores.spread(sums, range(0, len(dosage), 128)), axis=0)
    mean = total / np.maximum(count, 1)
    variance = squares / np.maximum(count, 1) - mean**2
    return mean, np.where(variance > 1e-10, variance, 0)


def unknown_share(rates: np.ndarray, usual: float) -> np.ndarray:
    """The share of the markers' variance that missing calls add to the error of lines' values.

    Mean imputation leaves a line with a call rate of a (`rates`) a times its true scores, plus
    noise. The fitted effects make up for the `usual` rate of the phenotyped lines, since each
    called marker stands in for those linked to it. So a line errs only by what it has less than
    that: (usual - a)², which for a line with no calls is all that the fitted markers explain.

    The noise, with variance a(1 - a), is in the kernel already; `excess.py` deals with it.
    """
    return np.maximum(usual - rates, 0) ** 2


def leading_eigenvectors(matrix: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The largest eigenvalues, in rising order, and their vectors; by Lanczos if they are few."""
    if 40 * count > len(matrix):
        return eigh(matrix, subset_by_index=(max(len(matrix) - count, 0), len(matrix) - 1))
    from scipy.sparse.linalg import eigsh

    with cores.one_blas_thread():
        return eigsh(matrix, count, v0=np.sin(np.arange(1, len(matrix) + 1)))


@dataclass(frozen=True, eq=False)
class Coding:
    """The training lines' frequencies and components for the markers at `columns`.

    W = M - 2p, with a missing call at zero. `loadings` holds a column of V, from W = UDV', for
    each component removed, so that a line's structure scores are Q = WV.
    """

    columns: np.ndarray
    mean: np.ndarray
    variance: np.ndarray
    loadings: np.ndarray

    @classmethod
    def of(cls, columns: np.ndarray, moments: tuple[np.ndarray, np.ndarray]) -> "Coding":
        """The coding of the markers at `columns`, from the `marker_moments` of all."""
        return cls(columns, moments[0][columns], moments[1][columns], np.empty((len(columns), 0)))

    @property
    def places(self) -> np.ndarray:
        """Every marker's place in this coding."""
        return np.arange(len(self.columns))

    @property
    def evening(self) -> np.ndarray:
        """Weights that even out the markers' variances, but for the rarest alleles: a single wrong
        call can make one of those."""
        return 1 / (self.variance + _RARE)

    def scale(self, places: np.ndarray) -> float:
        """c = Σ 2p(1 - p)."""
        return float((self.mean[places] * (1 - self.mean[places] / 2)).sum())

    def centred(
        self, dosage: np.ndarray, places: np.ndarray, scores: np.ndarray | None = None
    ) -> np.ndarray:
        """W at some of the markers; less the removed components, given the lines' `scores`."""
        calls = dosage.take(self.columns[places], axis=1)
        centred = calls - self.mean[places]
        centred.put(np.flatnonzero(np.isnan(calls)), 0)
        if scores is not None and scores.size:
            centred -= scores @ self.loadings[places].T
        return centred

    def scores(self, dosage: np.ndarray) -> np.ndarray:
        """Lines × removed components, for lines with this `dosage`."""
        scores = np.zeros((len(dosage), self.loadings.shape[1]))
        for part in chunks(self.places) if scores.size else ():
            scores += self.centred(dosage, part) @ self.loadings[part]
        return scores

    def call_rates(self, dosage: np.ndarray, places: np.ndarray) -> np.ndarray:
        """For each line of `dosage`, the share of the variance at `places` that it has calls of."""
        lacking = np.zeros(len(dosage))
        for part in chunks(places):
            missing = np.isnan(dosage.take(self.columns[part], axis=1))
            if missing.any():
                lacking += missing @ self.variance[part]
        return 1 - lacking / max(self.variance[places].sum(), 1e-30)

    def components(self, dosage: np.ndarray, count: int) -> np.ndarray:
        """The leading `count` columns of V, from the smaller of WW' and W'W. The sign
        makes each component's most extreme line positive."""
        lines, markers = len(dosage), len(self.columns)
        most = min(lines - 1, markers)
        if count > most:
            raise InputError(f"These genotypes have {most} components, not {count}. Ask for fewer.")
        with cores.blas_for(lines):
            if markers < lines:
                centred = self.centred(dosage, self.places)
                gram = centred.T @ centred
            else:
                gram = np.zeros((lines, lines))
                for w in (self.centred(dosage, part) for part in chunks(self.places)):
                    gram += w @ w.T
            values, vectors = leading_eigenvectors(gram, count)
        if values[0] < 1e-10 * values[-1]:
            raise InputError(f"These genotypes have fewer than {count} components. Ask for fewer.")
        sizes, vectors = np.sqrt(values[::-1]), vectors[:, ::-1]
        if markers < lines:
            loadings, scores = vectors, centred @ vectors
        else:
            parts = [self.centred(dosage, part).T @ vectors for part in chunks(self.places)]
            loadings, scores = np.vstack(parts) / sizes, vectors
        return loadings * np.sign(scores[abs(scores).argmax(axis=0), range(count)])
