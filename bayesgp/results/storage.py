"""The two files that let a fit reopen: `posterior.nc` and `inputs.npz`. Neither holds a pickle."""

import io
import json
import zipfile
from collections.abc import Iterable, Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import xarray as xr

from bayesgp import terms
from bayesgp.errors import InputError, Note
from bayesgp.families.choice import GAUSSIAN
from bayesgp.io.genotypes import Genotypes
from bayesgp.io.records import Records
from bayesgp.model.inputs import Extras, Inputs
from bayesgp.model.spec import Spec
from bayesgp.model.trial_variables import OTHERS, OTHERS_VARIANCE
from bayesgp.results import format1
from bayesgp.terms.covariance import Covariance
from bayesgp.terms.kind import Kind
from bayesgp.terms.pairs import Pairs
from bayesgp.terms.term import Term

_MISSING = 255


class Unsaved(Term):
    """Stands for a term that was made of a user's code, which a saved fit does not keep."""

    def covariance(self, pairs: Pairs) -> np.ndarray:
        raise InputError(
            f"A saved fit holds no code, so its term {self.name!r} is not here. Give it again: "
            f"bgp.load(folder, terms=[{self.name}])."
        )


def write_fit(folder: Path, idata: xr.DataTree, inputs: Inputs) -> None:
    """Write the two files."""
    (folder / "posterior.nc").write_bytes(_netcdf(idata))
    genotypes, extras = inputs.genotypes, inputs.extras
    tables: list[np.ndarray] = []
    header = {
        "trait": inputs.records.trait,
        "spec": asdict(inputs.spec),
        "prior": extras.prior if isinstance(extras.prior, str) else "custom",
        "terms": [_describe(term, tables) for term in extras.terms],
        "provenance": extras.provenance,
        "notes": [asdict(note) for note in extras.notes],
        "record_notes": [asdict(note) for note in inputs.records.notes],
        "lines": genotypes.lines.tolist(),
    }
    arrays: dict[str, Any] = {
        "dosage": _compact(genotypes.dosage),
        "markers": _table_bytes(genotypes.markers),
        "records": _table_bytes(inputs.records.table),
        **{f"kernel{place}": table for place, table in enumerate(tables)},
    }
    if extras.environment_covariates is not None:
        arrays["environment_covariates"] = _table_bytes(extras.environment_covariates)
    if inputs.records.ungenotyped is not None:
        arrays["ungenotyped"] = _table_bytes(inputs.records.ungenotyped)
    if genotypes.pedigree is not None:
        arrays["pedigree"] = _table_bytes(genotypes.pedigree)
    if extras.error_covariance is not None:
        header["error_lines"] = extras.error_covariance.index.tolist()
        arrays["error_covariance"] = extras.error_covariance.to_numpy(float)
    text = np.frombuffer(json.dumps(header, default=str).encode(), np.uint8)
    np.savez(folder / "inputs.npz", header=text, allow_pickle=False, **arrays)


def read_fit(folder: Path, run: Mapping[str, Any]) -> tuple[xr.DataTree, Inputs]:
    """The draws and the inputs of the fit whose `run.json` is `run`, in today's format."""
    try:
        idata = xr.load_datatree(folder / "posterior.nc", engine="h5netcdf")
        with np.load(folder / "inputs.npz", allow_pickle=False) as arrays:
            header = json.loads(arrays["header"].tobytes())
            if run["format_version"] > 1:
                return idata, _as_sampled(_inputs(header, arrays), idata)
            inputs = _inputs(format1.header(header), arrays)
            inputs = format1.as_fitted(inputs, read_notes(run["notes"]))
            return format1.tree(idata, inputs), inputs
    except (OSError, KeyError, ValueError, zipfile.BadZipFile) as error:
        raise InputError(
            f"The fit in {folder} is damaged ({error}). Copy it again, or repeat the run."
        ) from None


def read_notes(listed: Iterable[dict[str, Any]]) -> tuple[Note, ...]:
    """The notes that a saved file has `listed`."""
    return tuple(Note(note["topic"], note["message"], tuple(note["items"])) for note in listed)


def _netcdf(tree: xr.DataTree) -> memoryview:
    """What `to_netcdf` writes, without the second that it spends importing Dask where that is
    installed. HDF5 works in memory, so that a full disk is a plain OSError for the caller."""
    import h5netcdf

    buffer = io.BytesIO()
    with h5netcdf.File(buffer, "w") as file:
        for node in tree.subtree:
            store = xr.backends.H5NetCDFStore(file, group=node.path, mode="w", lock=False)
            group = node.to_dataset(inherit=False)
            group = group[[*group.coords, *group.data_vars]]  # quickest in this order
            plain = {name: {"_FillValue": None} for name in group.variables}
            group.dump_to_store(store, encoding=plain)
    return buffer.getbuffer()


def _describe(value: Any, tables: list[np.ndarray]) -> Any:
    """A term, or one of its arguments, as JSON. The numbers of a matrix go to `tables`."""
    if isinstance(value, pd.DataFrame):
        tables.append(value.to_numpy(float))
        return {"table": len(tables) - 1, "lines": value.index.tolist()}
    if not isinstance(value, Term):
        return value
    described = {"name": value.name, "kind": str(value.kind)}
    if isinstance(value, Covariance) or not type(value).__module__.startswith(terms.__name__):
        return described
    positional, named = value.arguments
    return described | {
        "class": type(value).__name__,
        "positional": [_describe(argument, tables) for argument in positional],
        "named": {key: _describe(argument, tables) for key, argument in named.items()},
    }


def _rebuild(value: Any, arrays: Any) -> Any:
    """The inverse of `_describe`."""
    if not isinstance(value, dict):
        return value
    if "table" in value:
        return pd.DataFrame(arrays[f"kernel{value['table']}"], value["lines"], value["lines"])
    if "class" not in value:
        return Unsaved(value["name"], value["kind"])
    positional = [_rebuild(argument, arrays) for argument in value["positional"]]
    named = {key: _rebuild(argument, arrays) for key, argument in value["named"].items()}
    term = getattr(terms, value["class"])(*positional, **named)
    return term.replace(name=value["name"], kind=Kind(value["kind"]))


def _inputs(header: dict[str, Any], arrays: Any) -> Inputs:
    dosage = arrays["dosage"]
    if dosage.dtype == np.uint8:
        dosage = np.where(dosage == _MISSING, np.float32("nan"), dosage)
    errors = None
    if names := header.get("error_lines"):
        errors = pd.DataFrame(arrays["error_covariance"], index=names, columns=names)
    lines = pd.Index(header["lines"], name="line")
    pedigree = _table(arrays["pedigree"]) if "pedigree" in arrays else None
    others = _table(arrays["ungenotyped"]) if "ungenotyped" in arrays else None
    notes = read_notes(header["record_notes"])
    return Inputs(
        Genotypes(lines, _table(arrays["markers"]), dosage, pedigree=pedigree),
        Records(header["trait"], _table(arrays["records"]), notes, others),
        Spec.of(**_options(header)),
        Extras(
            header["prior"],
            tuple(_rebuild(term, arrays) for term in header["terms"]),
            errors,
            header["provenance"],
            read_notes(header["notes"]),
            _table(arrays[key]) if (key := "environment_covariates") in arrays else None,
        ),
    )


def _as_sampled(inputs: Inputs, idata: xr.DataTree) -> Inputs:
    """A fit of factors has the model that it names, whatever the default is. That of a family or of
    factors has ungenotyped records only if its draws have them."""
    if inputs.spec.factor_analytic and not inputs.spec.model:
        name = json.loads(idata.attrs["info"])["options"]["model"]
        inputs = replace(inputs, spec=inputs.spec.changed(model=name))
    always = inputs.spec.family == GAUSSIAN and not inputs.spec.factor_analytic
    if always or {OTHERS, OTHERS_VARIANCE} & set(idata["posterior"]):
        return inputs
    return replace(inputs, records=replace(inputs.records, ungenotyped=None))


def _options(header: dict[str, Any]) -> dict[str, Any]:
    """Before `trial_scales`, trials were alike in a joint model and under a family."""
    options = header["spec"]
    if "trial_scales" in options:
        return options
    if "joint" in header["provenance"]:
        return options | {"residual_by_environment": False}
    return options | {"trial_scales": options.get("family", GAUSSIAN) == GAUSSIAN}


def _compact(dosage: np.ndarray) -> np.ndarray:
    """A byte for each call, unless some are fractional."""
    filled = np.fmin(dosage, _MISSING)
    whole = filled.astype(np.uint8)
    return whole if np.array_equal(whole, filled) else dosage


def _table_bytes(frame: pd.DataFrame) -> np.ndarray:
    table, sink = pa.Table.from_pandas(frame), io.BytesIO()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return np.frombuffer(sink.getbuffer(), np.uint8)


def _table(stored: np.ndarray) -> pd.DataFrame:
    return pa.ipc.open_stream(stored.tobytes()).read_pandas()
