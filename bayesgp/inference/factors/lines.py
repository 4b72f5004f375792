"""From a chain's state among the lines with records, to values for every genotyped line.

With K = U S U' on the recorded lines, white values w stand for U √S w. Any other line has the
conditional mean K U w / √S, and what that leaves is drawn afresh as further white values.
"""

import numpy as np

from bayesgp.inference.factors.slots import times
from bayesgp.inference.factors.strata import FactorState, Prepared
from bayesgp.linalg.packed import square_root


class EveryLine:
    """Gives the values of all the places of a `prepared` stratum."""

    def __init__(self, prepared: Prepared) -> None:
        stratum, self._maps = prepared.stratum, {}
        recorded, self._size = stratum.recorded, stratum.size
        others = np.setdiff1d(np.arange(stratum.size), recorded)
        self._order = np.argsort(np.append(recorded, others))
        for place, (source, basis) in enumerate(zip(stratum.sources, prepared.bases, strict=True)):
            if source.among is None:
                continue
            (spectrum, axes), whole = basis.among_levels, source.among(np.arange(stratum.size))
            known = whole[:, recorded] @ axes / np.sqrt(np.where(spectrum > 0, spectrum, np.inf))
            known[recorded] = axes * np.sqrt(spectrum)
            left = whole[np.ix_(others, others)] - known[others] @ known[others].T
            rest = np.zeros((stratum.size, len(others)))
            if len(others) and left.diagonal().max() > 1e-5:  # else it is rounding
                root = square_root(left + 1e-5 * np.eye(len(others)))[0]
                rest[others, : root.shape[1]] = root
            self._maps[place] = np.hstack([known, rest]).T.astype(np.float32)

    def parts(
        self, state: FactorState, source: int, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """A source's scores, as chains × factors × lines; and its specific parts, by columns."""
        white = np.hstack([state.scores.white[source], state.table(source, rng)])
        spreads, specific = state.scores.spreads[source], state.specifics.variances.get(source)
        none = np.zeros(state.loadings.values.shape[:2])
        variances = np.hstack([spreads, specific.values if specific else none])
        fresh = rng.standard_normal((*variances.shape, self._size - white.shape[2]), np.float32)
        white = np.concatenate([white, np.sqrt(variances)[..., None] * fresh], axis=2)
        if source == state.scores.own:
            others = state.scores.new_widths((len(fresh), 1, fresh.shape[2]), rng)
            white[:, : spreads.shape[1]] *= np.sqrt(np.dstack([state.scores.widths, others]))
        values = self._on_lines(source, white)
        return values[:, : spreads.shape[1]], values[:, spreads.shape[1] :]

    def prior(self, source: int, variances: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """New values of a source for every line, with each of some `variances`."""
        white = rng.standard_normal((*variances.shape, self._size), np.float32)
        return self._on_lines(source, np.sqrt(variances)[..., None] * white)

    def _on_lines(self, source: int, white: np.ndarray) -> np.ndarray:
        return times(white, self._maps[source]) if source in self._maps else white[..., self._order]
