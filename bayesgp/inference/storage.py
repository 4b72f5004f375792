"""The two files that let a fit reopen: `posterior.nc` and `inputs.npz`. Neither holds a pickle."""

import io
import json
import zipfile
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import xarray as xr

from bayesgp.errors import InputError, Note
from bayesgp.io.genotypes import Genotypes
from bayesgp.io.records import Records
from bayesgp.model.inputs import Extras, Inputs
from bayesgp.model.kernels import Kernel
from bayesgp.model.spec import Spec

_MISSING = 255


def write_fit(folder: Path, idata: xr.DataTree, inputs: Inputs) -> None:
    (folder / "posterior.nc").write_bytes(_netcdf(idata))
    genotypes, extras = inputs.genotypes, inputs.extras
    header = {
        "trait": inputs.records.trait,
        "spec": asdict(inputs.spec),
        "prior": extras.prior if isinstance(extras.prior, str) else "custom",
        "kernels": {name: kind for name, (kind, _) in extras.kernels.items()},
        "provenance": extras.provenance,
        "notes": [asdict(note) for note in extras.notes],
        "record_notes": [asdict(note) for note in inputs.records.notes],
        "lines": genotypes.lines.tolist(),
    }
    arrays: dict[str, Any] = {
        "dosage": _compact(genotypes.dosage),
        "markers": _table_bytes(genotypes.markers),
        "records": _table_bytes(inputs.records.table),
        **{f"kernel{i}": kernel.matrix for i, (_, kernel) in enumerate(extras.kernels.values())},
    }
    if extras.error_covariance is not None:
        header["error_lines"] = extras.error_covariance.index.tolist()
        arrays["error_covariance"] = extras.error_covariance.to_numpy(float)
    text = np.frombuffer(json.dumps(header, default=str).encode(), np.uint8)
    np.savez(folder / "inputs.npz", header=text, allow_pickle=False, **arrays)


def read_fit(folder: Path) -> tuple[xr.DataTree, Inputs]:
    try:
        idata = xr.load_datatree(folder / "posterior.nc", engine="h5netcdf")
        with np.load(folder / "inputs.npz", allow_pickle=False) as arrays:
            return idata, _inputs(arrays)
    except (OSError, KeyError, ValueError, zipfile.BadZipFile) as error:
        raise InputError(
            f"The fit in {folder} is damaged ({error}). Copy it again, or repeat the run."
        ) from None


def read_notes(listed: Iterable[dict[str, Any]]) -> tuple[Note, ...]:
    return tuple(Note(note["topic"], note["message"], tuple(note["items"])) for note in listed)


def _netcdf(tree: xr.DataTree) -> memoryview:
    """What `to_netcdf` writes, without the second that it spends importing Dask where that is
    installed. HDF5 works in memory, so that a full disk is a plain OSError for the caller."""
    import h5netcdf
    import h5py

    buffer = io.BytesIO()
    with h5netcdf.File(buffer, "w") as file:
        for node in tree.subtree:
            group = file if node.is_root else file.create_group(node.path)
            dataset = node.to_dataset(inherit=False)
            group.attrs.update(dataset.attrs)
            group.dimensions = dict(dataset.sizes)
            for name, variable in dataset.variables.items():
                values, kind = np.asarray(variable.data), variable.dtype.kind
                stored = (
                    h5py.string_dtype() if kind in "OUT" else "i1" if kind == "b" else values.dtype
                )
                written = group.create_variable(
                    name, variable.dims, stored, data=values.astype(stored, copy=False)
                )
                written.attrs.update(variable.attrs | ({"dtype": "bool"} if kind == "b" else {}))
    return buffer.getbuffer()


def _inputs(arrays: Any) -> Inputs:
    header, dosage = json.loads(arrays["header"].tobytes()), arrays["dosage"]
    if dosage.dtype == np.uint8:
        dosage = np.where(dosage == _MISSING, np.float32("nan"), dosage)
    errors = None
    if names := header.get("error_lines"):
        errors = pd.DataFrame(arrays["error_covariance"], index=names, columns=names)
    kinds = header["kernels"].items()
    return Inputs(
        Genotypes(pd.Index(header["lines"], name="line"), _table(arrays["markers"]), dosage),
        Records(header["trait"], _table(arrays["records"]), read_notes(header["record_notes"])),
        Spec.of(**header["spec"]),
        Extras(
            header["prior"],
            {name: (kind, Kernel(arrays[f"kernel{i}"])) for i, (name, kind) in enumerate(kinds)},
            errors,
            header["provenance"],
            read_notes(header["notes"]),
        ),
    )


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
