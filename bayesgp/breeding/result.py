"""A `Result` whose files need not have the names of its fields."""

from collections.abc import Mapping
from typing import ClassVar

import pandas as pd

from bayesgp.assess.result import Result


class BreedingResult(Result):
    """`files` maps a table's field to the name of its CSV file, where the two differ."""

    files: ClassVar[Mapping[str, str]] = {}

    @property
    def tables(self) -> dict[str, pd.DataFrame]:
        """The tables that have rows, by the names of their files."""
        return {self.files.get(name, name): table for name, table in super().tables.items()}
