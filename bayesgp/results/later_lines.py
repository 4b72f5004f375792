"""What a fit says of lines that were genotyped or crossed after it."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from bayesgp.data.align import align, aligned_blocks
from bayesgp.data.relatives import Relatives
from bayesgp.errors import InputError, Note
from bayesgp.io.genotypes import Genotypes
from bayesgp.io.matrices import read_matrix
from bayesgp.io.tables import Source
from bayesgp.model.layout import PERFORMANCE
from bayesgp.results.offspring import Offspring
from bayesgp.results.predict import Predictor, Tabulate, TrainingDraws


class LaterLines:
    """The part of a `Fit` that predicts."""

    def predict(
        self: Any,
        genotypes: Source | Genotypes | None = None,
        kernels: Mapping[str, Source] | None = None,
        pedigree: Source | None = None,
        **reading: Any,
    ) -> pd.DataFrame:
        """The table of `lines` for other lines, with its notes in `.attrs["notes"]`.

        Markers are matched by name. `kernels` extends each kernel of your own to the new lines,
        and `reading` holds the options of `Dataset` for genotypes. The lines of a `pedigree`,
        such as untested hybrids, need no genotypes of their own.
        """
        table, notes = self._predicted(self._table, genotypes, kernels, pedigree, **reading)
        table = self.track_record.beside(table)
        table.attrs = {"notes": notes, "options": self.options}
        return table

    def chances(
        self: Any, genotypes: Source | Genotypes | None = None, **later: Any
    ) -> pd.DataFrame:
        """`line, class, chance, sd, lower, upper, at_most, at_least`: how a new plot of each line
        would score, averaged over the fit's trials. The arguments of `predict` give other lines."""
        scale = self._require_family("chances").scale

        def table(lines: pd.Index, values: np.ndarray, *_: Any) -> pd.DataFrame:
            return scale.chances(lines, self.line_draws(PERFORMANCE, values))

        if genotypes is None and not later:
            return table(self.line_names, self.draws("line_value"))
        return self._predicted(table, genotypes, **later)[0]

    def predict_draws(
        self: Any,
        genotypes: Source | Genotypes | None = None,
        kernels: Mapping[str, Source] | None = None,
        pedigree: Source | None = None,
        **reading: Any,
    ) -> tuple[Genotypes, np.ndarray]:
        """Other lines' genotypes in the fit's markers, and draws × `line_term` × lines of their
        values. These are joint with each other and with the fit's own draws, as a ranking needs.
        The arguments are those of `predict`."""
        required, relatives = self._fixed_markers, None
        if pedigree is not None:
            offspring = Offspring(self.genome, genotypes, pedigree, required, **reading)
            aligned, relatives = offspring.together(), offspring.relatives
        else:
            aligned = align(_given(genotypes), self.inputs.genotypes, required, **reading)
        return aligned, self._predictor(kernels, relatives).jointly(aligned)

    def _predicted(
        self: Any,
        tabulate: Tabulate,
        genotypes: Source | Genotypes | None,
        kernels: Mapping[str, Source] | None = None,
        pedigree: Source | None = None,
        **reading: Any,
    ) -> tuple[pd.DataFrame, tuple[Note, ...]]:
        required, relatives = self._fixed_markers, None
        if pedigree is not None:
            offspring = Offspring(self.genome, genotypes, pedigree, required, **reading)
            blocks, relatives = offspring.blocks(), offspring.relatives
        else:
            blocks = aligned_blocks(_given(genotypes), self.inputs.genotypes, required, **reading)
        return self._predictor(kernels, relatives).table(blocks, tabulate)

    @property
    def _fixed_markers(self: Any) -> list[str]:
        return self.inputs.genotypes.markers.index[self.genome.fixed.columns].tolist()

    def _predictor(
        self: Any, kernels: Mapping[str, Source] | None, relatives: Relatives | None
    ) -> Predictor:
        random = self.idata["constant_data"]["random_term"].values
        draws = TrainingDraws(
            variances=self.draws("variance"),
            fixed=self.draws("fixed_effect"),
            values=self.draws("line_value"),
            offset=self.draws("offset", "latent"),
            raw={term: self._raw(term) for term in random},
            parameters=self.parameter_draws,
            polygenic=self._polygenic,
            loci=self.loci_draws,
        )
        given = {name: read_matrix(source) for name, source in (kernels or {}).items()}
        return Predictor(self.model, draws, given, np.random.default_rng([self.seed, 2]), relatives)


def _given(genotypes: Source | Genotypes | None) -> Source | Genotypes:
    if genotypes is None:
        raise InputError("Give the lines to predict: --genotypes, --pedigree, or both.")
    return genotypes
