"""From a fit saved in format 1 to today's form. Nothing else knows of that format."""

from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from bayesgp.data.traits import TRAIT
from bayesgp.errors import Note
from bayesgp.inference.line_values import LineTerms, prior_diagonals
from bayesgp.io.records import SCREENED, Records
from bayesgp.model.inputs import Inputs
from bayesgp.model.priors import SplitPrior, variable_name
from bayesgp.results.tree import by_chain
from bayesgp.solvers.traits.joint import JointModel
from bayesgp.terms.kind import Kind
from bayesgp.terms.pairs import Pairs
from bayesgp.terms.term import Term

_SCREENS = ("zeros", "outliers", "constant")


def header(old: dict[str, Any]) -> dict[str, Any]:
    """The user's kernels become terms."""
    terms = [
        {
            "class": "Matrix",
            "name": name,
            "kind": kind,
            "positional": [name, {"table": place, "lines": old["lines"]}, kind == "additive"],
            "named": {},
        }
        for place, (name, kind) in enumerate(old["kernels"].items())
    ]
    return old | {"terms": terms}


def as_fitted(inputs: Inputs, notes: tuple[Note, ...]) -> Inputs:
    """With just the records that the fit's own screens kept, which its `notes` tell. Today's
    screens would keep others, to which its draws do not belong."""
    records = inputs.records
    table, screens = records.table, [note for note in notes if note.topic in _SCREENS]
    listed = {
        (note.message.partition(" of ")[2].rpartition(", ")[0], item)
        for note in screens
        for item in note.items
    }
    traits = table.get(TRAIT, [records.trait] * len(table))
    columns = (table[name].tolist() for name in ("row", "line", "environment", "value"))
    aside = [
        (trait, f"row {row} ({line}{' in ' * bool(place)}{place}: {value:g})") in listed
        for trait, row, line, place, value in zip(traits, *columns, strict=True)
    ]
    kept = Records(records.trait, table.assign(**{SCREENED: True}), (*records.notes, *screens))
    return replace(inputs, records=kept.take(~np.array(aside)))


def tree(idata: xr.DataTree, inputs: Inputs) -> xr.DataTree:
    """With the free variables of a built-in prior, by which PyMC knows the draws. `inputs` are
    `as_fitted`."""
    posterior, known = idata["posterior"], idata["constant_data"]
    if "trait" in posterior.dims:
        return _joint_tree(idata, JointModel.of(inputs))
    if inputs.extras.prior == "custom":
        return idata
    free = known["kind"].values != Kind.KNOWN_ERROR
    listed = zip(known["term"].values[free], known["kind"].values[free], strict=True)
    terms, variances = [Term(*term) for term in listed], posterior["variance"].values[..., free]
    rows = variances.reshape(-1, len(terms))
    if str(inputs.extras.prior).casefold() == "bglr":
        values = dict(zip(map(variable_name, terms), rows.T, strict=True))
    else:
        values = SplitPrior(terms, 1, 1).named(np.log(rows * known["scale"].values[free]))
    idata["posterior"] = posterior.to_dataset().assign(by_chain(values, variances.shape[:2]))
    return idata


def _joint_tree(idata: xr.DataTree, model: JointModel) -> xr.DataTree:
    posterior = idata["posterior"].to_dataset()
    explained = posterior["variance"].values * idata["constant_data"]["scale"].values
    points = np.log(np.vstack(explained) / model.units[:, None])
    roots = np.linalg.cholesky(np.vstack(posterior["correlation"].values))
    values = model.prior.named_parts(points, roots)
    idata["posterior"] = posterior.assign(by_chain(values, explained.shape[:2]))
    idata["observed_data"]["y"].values = model.observed
    genome, terms = model.genome, LineTerms(model, own=False)
    called = Pairs(genome.sets, genome.own)  # format 1 added each missing call's whole variance
    whole = Pairs(
        genome.sets, genome.own, None, lambda s: 1 - genome.own.call_rates(genome.sets, s)
    )
    model.layout.uncalled = {
        t.name: whole.covariance(t) - called.covariance(t) for t in genome.terms
    }
    names = {"random_term": [term.name for term in terms.random], "line": genome.lines.tolist()}
    diagonals = xr.DataArray(prior_diagonals(model, terms), names)
    idata["constant_data"] = idata["constant_data"].to_dataset().assign(prior_diagonal=diagonals)
    return idata
