"""The fixed effects: an effect for each environment, then structure, markers and covariates."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse

from bayesgp.errors import InputError, Note
from bayesgp.io.records import Records
from bayesgp.linalg.matrices import independent_columns, members_of
from bayesgp.model.genome import Genome
from bayesgp.model.spec import Spec


@dataclass(frozen=True, eq=False)
class Design:
    """X, of full rank. Numeric columns are centred and divided by `scales`, so an environment's
    effect is its mean at the average of the covariates."""

    matrix: sparse.csr_array
    names: list[str]
    scales: np.ndarray
    line_column: np.ndarray  # each column's place in `Genome.fixed_columns`, or -1
    notes: tuple[Note, ...]

    def least_squares(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Coefficients and residuals, for a vector or for each column."""
        gram = (self.matrix.T @ self.matrix).toarray()
        coefficients, residuals = np.zeros((len(gram), *values.shape[1:])), values
        for _ in range(2):  # the second pass removes what the normal equations lost to rounding
            coefficients += np.linalg.solve(gram, self.matrix.T @ residuals)
            residuals = values - self.matrix @ coefficients
        return coefficients, residuals


def build_design(records: Records, line: np.ndarray, genome: Genome, spec: Spec) -> Design:
    """The fixed effects that `spec` asks for. `line` is each record's place in `genome`."""
    block, levels = _indicators(records.table["environment"])
    blocks = [block]
    names = [f"environment[{level}]" if level else "intercept" for level in levels]
    scales = [1.0] * len(names)
    line_column = [-1] * len(names) + list(range(len(genome.fixed_names)))

    def add_numbers(labels: list[str], columns: np.ndarray) -> None:
        spread = np.where(np.ptp(columns, axis=0) > 0, columns.std(axis=0), np.inf)
        blocks.append(sparse.csr_array((columns - columns.mean(axis=0)) / spread))
        names.extend(labels)
        scales.extend(spread)

    if genome.fixed_names:
        columns, uncalled = (part[line] for part in genome.fixed_columns())
        called = np.where(uncalled > 0, np.nan, columns)  # missing calls alone are no variation
        add_numbers(
            list(genome.fixed_names), columns * (np.fmax.reduce(called) > np.fmin.reduce(called))
        )
    for name in dict.fromkeys((*spec.covariates, *spec.factors)):
        column = records.column(name)
        if name in spec.factors or not pd.api.types.is_numeric_dtype(column):
            if name not in spec.factors and _mostly_numbers(column):
                records.numbers(name)  # refuses the stray text, with its row
            factor = records.levels(name)
            block, levels = _indicators(factor)
            baseline = levels[:1]
            if factor.name != column.name:  # nested: each environment has a baseline of its own
                baseline = factor.groupby(records.table["environment"]).min().tolist()
            contrasts = np.flatnonzero(~np.isin(levels, baseline))
            blocks.append(block[:, contrasts])
            names += [f"{name}[{levels[place]}]" for place in contrasts]
            scales += [1.0] * len(contrasts)
        else:
            add_numbers([name], column.to_numpy(float)[:, None])
    line_column += [-1] * (len(names) - len(line_column))
    if len(names) > 5000:
        raise InputError(f"The model has {len(names):,} fixed effects, and the limit is 5,000.")
    matrix, keep = blocks[0], list(range(len(names)))
    if len(blocks) > 1:
        matrix = sparse.hstack(blocks, format="csr")
        gram = (matrix.T @ matrix).toarray()
        keep = independent_columns(gram, np.diag(gram))
        matrix = matrix[:, keep]
    lost = tuple(name for place, name in enumerate(names) if place not in keep)
    message = f"{len(lost)} fixed effects are constant or confounded with others and were left out"
    return Design(
        matrix,
        [names[place] for place in keep],
        np.array(scales)[keep],
        np.array(line_column)[keep],
        (Note("confounded effects", message, lost),) if lost else (),
    )


def side_by_side(designs: Sequence[Design], order: np.ndarray) -> Design:
    """The block-diagonal design of several traits' `designs`, with its rows in a given `order`."""
    return Design(
        sparse.block_diag([design.matrix for design in designs], format="csr")[order],
        [name for design in designs for name in design.names],
        np.concatenate([design.scales for design in designs]),
        np.concatenate([design.line_column for design in designs]),
        (),
    )


def _indicators(column: pd.Series) -> tuple[sparse.csr_array, list[str]]:
    codes, levels = pd.factorize(column, sort=True)
    labels = [f"{level:g}" if isinstance(level, float) else level for level in levels]
    return members_of(codes).T.tocsr(), labels


def _mostly_numbers(column: pd.Series) -> bool:
    return bool(pd.to_numeric(column, errors="coerce").notna().mean() > 0.5)
