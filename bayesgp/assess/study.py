"""A grid of analyses from one TOML file, each saved as it ends, so that a study resumes."""

import os
import tempfile
import time
from contextlib import closing
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, ClassVar

import pandas as pd
import pyarrow as pa
from pyarrow import csv
from threadpoolctl import threadpool_limits

from bayesgp import cores
from bayesgp.api import Model
from bayesgp.assess.result import Result, require_count
from bayesgp.assess.study_file import MODEL_OPTIONS, Cell, analysis_function, pymc_prior, read_study
from bayesgp.assess.workers import run_locally, run_on_cluster
from bayesgp.data.dataset import Dataset
from bayesgp.errors import ConvergenceError, InputError, Note
from bayesgp.folders import check_destination, read_run
from bayesgp.progress import tracked

# The tables of each analysis that are gathered over the grid. The first is printed.
_GATHERED = {
    "fit": ("heritability", "variances"),
    "reml": ("variances",),
    "cv": ("summary", "accuracy", "differences"),
    "compare": ("comparison", "bayes_factors", "tests"),
    "calibrate": ("coverage", "errors", "uniformity", "estimates"),
}
_NAMES = ("term", "model", "baseline", "null", "quantity")
_TEXT = csv.ConvertOptions(column_types=dict.fromkeys(_NAMES, pa.string()))

type Job = tuple[Cell, dict[Path, bytes]]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Study(Result):
    """`cells` gives each cell's folder, place in the grid, status and error. `results` holds the
    analysis's main tables for all finished cells, with the grid's columns first."""

    kind: ClassVar = "study"

    cells: pd.DataFrame
    results: dict[str, pd.DataFrame]

    @property
    def failed(self) -> pd.DataFrame:
        """The rows of `cells` that failed."""
        return self.cells[self.cells["status"] == "failed"]

    @property
    def tables(self) -> dict[str, pd.DataFrame]:
        return {"cells": self.cells, **self.results}

    def shown(self) -> dict[str, pd.DataFrame]:
        first = list(self.results.items())[:1]
        return {name.capitalize(): table.drop(columns="cell") for name, table in first}


def study(
    file: str | Path,
    out: str | Path = "bayesgp-study",
    *,
    workers: int | None = None,
    scheduler: str | None = None,
    report: bool = True,
    progress: bool = True,
) -> Study:
    """Run the cells of a study that `out` does not hold yet, and gather the tables of all.

    Parameters
    ----------
    file
        The study, in TOML.
    out
        The folder of results. Each cell's is in `out/cells/NAME`.
    workers, scheduler
        How many cells run at once here, by default one for each core; or a Dask address.
    report, progress
        Whether to write a report, and to show a progress bar.

    Returns
    -------
    Study
        The gathered tables. A cell that fails is listed, and tried again on the next run.
    """
    if workers is not None:
        require_count("workers", workers, 1, 1024)
        if scheduler:
            raise InputError("A cluster has its own workers. Leave out workers or scheduler.")
    check_destination(out, "study")
    data, cells, plan = read_study(Path(file))
    home = Path(out) / "cells"
    waiting = [cell for cell in cells if not _finished(home / cell.name)]
    states: dict[str, dict[str, Any]] = {cell.name: {"status": "reused"} for cell in cells}
    if waiting:
        read = cache(Path.read_bytes)
        jobs = [(cell, {path: read(path) for path in _paths(cell.options)}) for cell in waiting]
        outcomes = (
            run_on_cluster(_run_cell, data, jobs, scheduler)
            if scheduler
            else run_locally(_run_cell, data, jobs, workers or cores.available(), cores.available())
        )
        with closing(outcomes):
            for place, outcome in tracked("Running cells", outcomes, len(waiting), progress):
                states[waiting[place].name] = _keep(home / waiting[place].name, outcome)
    places = {cell.name: {"cell": cell.name} | _labels(cell.point) for cell in cells}
    blank = {"status": "", "seconds": None, "error": ""}
    table = pd.DataFrame([places[name] | blank | states[name] for name in places])
    failed = table["status"] == "failed"
    errors = tuple(table["cell"][failed] + ": " + table["error"][failed])
    counts = ", ".join(f"{n:,} {status}" for status, n in table["status"].value_counts().items())
    result = Study(
        title=f"Study of {len(cells):,} cells: {counts}",
        details={"study": plan, "inputs": data.checksums, "reading": data.options},
        notes=(*data.notes, *[Note("failed cells", "These cells failed", errors)] * bool(errors)),
        cells=table.astype({"seconds": float}),
        results=_gather(
            home, _GATHERED[cells[0].analysis], [places[n] for n in table["cell"][~failed]]
        ),
    )
    result.save(out, report)
    return result


def _run_cell(data: Dataset, job: Job) -> tuple[dict[str, bytes], float]:
    """The files of a cell's result, and the seconds that it took."""
    (cell, contents), start = job, time.perf_counter()
    threadpool_limits(1, "blas")  # so that rounding is the same on every worker
    with tempfile.TemporaryDirectory() as scratch:
        copies = {path: Path(scratch, str(i), path.name) for i, path in enumerate(contents)}
        for path, copy in copies.items():
            copy.parent.mkdir()
            copy.write_bytes(contents[path])
        options = _moved(cell.options, copies)
        if isinstance(options.get("prior"), dict):
            options["prior"] = pymc_prior(options["prior"])
        model = Model(data, **{key: options.pop(key) for key in MODEL_OPTIONS if key in options})
        quiet = {} if cell.analysis == "reml" else {"progress": False}
        folder = Path(scratch, "result")
        analysis_function(cell.analysis)(model, **options, **quiet).save(folder, report=False)
        files = {file.name: file.read_bytes() for file in folder.iterdir()}
    return files, time.perf_counter() - start


def _paths(options: dict[str, Any]) -> list[Path]:
    nested = [path for own in options.values() if isinstance(own, dict) for path in _paths(own)]
    return [*(own for own in options.values() if isinstance(own, Path)), *nested]


def _moved(value: Any, copies: dict[Path, Path]) -> Any:
    if isinstance(value, dict):
        return {key: _moved(own, copies) for key, own in value.items()}
    return copies[value] if isinstance(value, Path) else value


def _finished(folder: Path) -> bool:
    """Whether a cell has all its files. An edited one is refused: a rerun would lose it."""
    try:
        run = read_run(folder)
    except (InputError, OSError):
        return False
    check_destination(folder, run["kind"])
    return all((folder / name).is_file() for name in run["files"])


def _keep(folder: Path, outcome: tuple[dict[str, bytes], float] | BaseException) -> dict[str, Any]:
    """Write a cell's files, `run.json` last: until that is whole, the cell is not finished."""
    if isinstance(outcome, BaseException):
        expected = isinstance(outcome, InputError | ConvergenceError)
        cause = "" if expected else f"{type(outcome).__name__}: "
        return {"status": "failed", "error": f"{cause}{outcome}"}
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "run.json").unlink(missing_ok=True)
    for name in sorted(outcome[0], key=lambda name: name == "run.json"):
        with (folder / name).open("wb") as file:
            file.write(outcome[0][name])
            file.flush()
            os.fsync(file.fileno())
    return {"status": "done", "seconds": outcome[1]}


def _labels(point: dict[str, Any]) -> dict[str, Any]:
    """Lists and tables as text. As in `--pcs`, "5," is the fifth component alone."""
    labels = {
        key: _text(own) if isinstance(own, list | dict) else own for key, own in point.items()
    }
    if isinstance(point.get("pcs"), list) and len(point["pcs"]) == 1:
        labels["pcs"] += ","
    return labels


def _text(value: Any) -> str:
    if isinstance(value, dict):
        value = [f"{key}={_text(own)}" for key, own in value.items()]
    return ",".join(map(_text, value)) if isinstance(value, list) else str(value)


def _gather(
    home: Path, names: tuple[str, ...], places: list[dict[str, Any]]
) -> dict[str, pd.DataFrame]:
    found = {}
    for name in names:
        parts = []
        for place in places:
            if (file := home / place["cell"] / f"{name}.csv").exists():
                own = csv.read_csv(file, convert_options=_TEXT).to_pandas()
                own = own.astype({k: float for k in own if own[k].isna().all()})
                labels = pd.DataFrame({k: v for k, v in place.items() if k not in own}, own.index)
                parts.append(labels.join(own))
        if parts:
            table = pd.concat(parts, ignore_index=True)
            found[name] = table[list(dict.fromkeys([*places[0], *table]))]
    return found
