"""What the fits of one trait and of several share: a tree of draws, its making and its saving."""

from __future__ import annotations

import json
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayesgp.errors import Note, unknown
from bayesgp.folders import Shown, result_folder
from bayesgp.inference.chains import Settings, default_ess
from bayesgp.inference.diagnostics import ess_bulk, r_hat
from bayesgp.inference.summary import COLUMNS, named_table, summarise
from bayesgp.io.writing import write_tables
from bayesgp.limits import require_memory
from bayesgp.model.inputs import Inputs
from bayesgp.model.parameters import flattened
from bayesgp.progress import progress as progress_bar
from bayesgp.terms.additive import Ridge
from bayesgp.terms.term import Term

if TYPE_CHECKING:  # a model that is never sampled needs no xarray, nor the modules that use it
    import xarray as xr


class Sampled(Shown):
    """`idata` is an ArviZ DataTree, and every table is read from it. `notes` lists all that was set
    aside or assumed, and `sampling` how the draws were made."""

    model: Any
    _edited_pymc: Any = None

    def __init__(self, idata: xr.DataTree, inputs: Inputs, notes: tuple[Note, ...]) -> None:
        self.idata, self.inputs, self.notes = idata, inputs, notes
        info = json.loads(idata.attrs["info"])
        self.options: dict[str, Any] = info["options"]
        self.sampling: dict[str, Any] = info["sampling"]
        self.seed: int = info["seed"]
        self.description: str = info["description"]
        self._info = info

    @cached_property
    def terms(self) -> list[Term]:
        """The model's terms, each with its name, kind and scale."""
        known = self.idata["constant_data"]
        listed = zip(*(known[name].values for name in ("term", "kind", "scale")), strict=True)
        return [Term(name, kind).replace(scale=float(scale)) for name, kind, scale in listed]

    def draws(self, name: str, group: str = "posterior") -> np.ndarray:
        """The variable `name` of a `group` of `idata`, with its chains end to end."""
        node = self.idata.children[group]
        if name not in node.data_vars:
            raise unknown("variable", name, node.data_vars)
        values = node.variables[name].values
        return values.reshape(-1, *values.shape[2:])

    def parameters(self) -> pd.DataFrame:
        """`name, mean, sd, lower, upper, ess, r_hat` for all that is not a variance: the terms'
        parameters, and the variables of a prior or a likelihood of your own."""
        listed = {name: self.idata["posterior"][name] for name in self._info.get("parameters", ())}
        entries = {name: own[own.dims[2]].values for name, own in listed.items() if own.ndim == 3}
        columns = flattened({name: self.draws(name) for name in listed}, entries)
        columns |= self._other_parameters()
        if not columns:
            return pd.DataFrame(columns=["name", *COLUMNS, "ess", "r_hat"])
        draws = np.column_stack([*columns.values()]).astype(float)
        chains = draws.reshape(self.idata["posterior"].sizes["chain"], -1, len(columns))
        with np.errstate(all="ignore"):  # a constant has no diagnostics
            diagnostics = {"ess": ess_bulk(chains), "r_hat": r_hat(chains)}
        return named_table("name", list(columns), summarise(draws)).assign(**diagnostics)

    def for_arviz(self, joint: bool = False) -> xr.DataTree:
        """A copy of `idata` with the groups that cost time, for ArviZ's tools.

        By default each observation is a line, with its density and a replicate given all the other
        lines, as `az.loo`, `az.compare` and `az.plot_loo_pit` need. Those densities do not multiply
        to the likelihood. So for `az.psense` of the likelihood ask for the `joint` one, which comes
        with replicates of all the records at once. With several traits, a line's observation is the
        mean of its standardised records. Under a family it is the mean of its records as they are,
        and the `joint` likelihood is that given their predictors.
        """
        from bayesgp.results.for_arviz import arviz_tree

        rng = np.random.default_rng([self.seed, 6])
        return arviz_tree(self.model, self.idata, self._edited_pymc, joint, rng)

    def _other_parameters(self) -> dict[str, np.ndarray]:
        return {}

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
        from bayesgp.results.storage import write_fit

        details = {"options": self.options, "seed": self.seed, "sampling": self.sampling}
        if len(parameters := self.parameters()):
            tables = {**tables, "parameters": parameters}
        details |= self.inputs.extras.provenance
        if "reml" in self.idata:
            details["loglik"] = float(self.idata["reml"]["loglik"])
        with result_folder(folder, kind, details, self.notes, self if report else None) as out:
            write_fit(out, self.idata, self.inputs)
            write_tables(tables, out)


class Sampling[F: Sampled](Shown):
    """Gives a public model its method `sample`."""

    def sample(
        self: Any,
        seed: int = 1,
        *,
        sampler: str = "auto",
        ess: int | None = None,
        most_draws: int | None = None,
        progress: bool = True,
    ) -> F:
        """Draw until every variance and covariance has converged.

        Parameters
        ----------
        seed
            Fixes the result.
        sampler
            "tuned", "nuts", or "auto": tuned, then NUTS if its proposals fail.
        ess
            The bulk effective sample size to reach, with an R-hat of at most 1.01. The default is
            1,000; or 400 with factors, with large loci in several trials, and where the chains of
            trials or of a family mix slowly.
        most_draws
            Raise `ConvergenceError` if the chains have not converged in this many draws.
        progress
            Whether to show a progress bar.

        Returns
        -------
        Fit or MultiTraitFit
        """
        from bayesgp.results.tree import sample_tree

        self.refuse_edits()
        ess, enough = default_ess(self) if ess is None else (ess, None)
        lines, markers = self.genome.genotypes.dosage.shape
        each = lines * (len(self.terms) + 3) * (2 + bool(self.layout.uncalled)) * len(self.parts)
        each += 2 * markers * isinstance(self.terms[0], Ridge)
        require_memory(
            8 * ess * each, f"keeping the draws of {lines:,} lines", "Ask for a lower ess."
        )
        block = 128 if self.variance_places.size == 2 else 32
        settings = Settings(sampler, ess, most_draws, block=block, enough=enough)
        with progress_bar("Sampling", progress) as update:
            return self._fit(sample_tree(self, settings, seed, update))

    def _fit(self, idata: xr.DataTree) -> F:
        raise NotImplementedError
