"""What the fits of one trait and of several share: a tree of draws, and how it is saved."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd
import xarray as xr

from bayesgp.errors import Note
from bayesgp.folders import Shown, result_folder
from bayesgp.inference.storage import write_fit
from bayesgp.io.writing import write_tables
from bayesgp.model.inputs import Inputs


class Sampled(Shown):
    """`idata` is an ArviZ DataTree, and every table is read from it. `notes` lists all that was set
    aside or assumed, and `sampling` how the draws were made."""

    def __init__(self, idata: xr.DataTree, inputs: Inputs, notes: tuple[Note, ...]) -> None:
        self.idata, self.inputs, self.notes = idata, inputs, notes
        info = json.loads(idata.attrs["info"])
        self.options: dict[str, Any] = info["options"]
        self.sampling: dict[str, Any] = info["sampling"]
        self.seed: int = info["seed"]
        self.description: str = info["description"]

    def _reml_values(self) -> tuple[Any, Any, float, int] | None:
        """The estimates, their covariance, the log-likelihood and the iterations, if any."""
        if "reml" not in self.idata:
            return None
        saved = {name: array.values for name, array in self.idata["reml"].data_vars.items()}
        loglik, iterations = float(saved["loglik"]), int(saved["iterations"])
        return saved["estimate"], saved["covariance"], loglik, iterations

    def _write(
        self, folder: str | Path, kind: str, tables: Mapping[str, pd.DataFrame], report: bool
    ) -> None:
        details = {"options": self.options, "seed": self.seed, "sampling": self.sampling}
        details |= self.inputs.extras.provenance
        if "reml" in self.idata:
            details["loglik"] = float(self.idata["reml"]["loglik"])
        with result_folder(folder, kind, details, self.notes, self if report else None) as out:
            write_fit(out, self.idata, self.inputs)
            write_tables(tables, out)
