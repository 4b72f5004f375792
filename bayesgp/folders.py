"""Result folders: written whole or not at all, each with a `run.json`.

Files are first written to a hidden folder. A new result then appears by one rename. To replace
an earlier result the hidden folder is renamed `.ready`, which commits it, and its files are moved
into place; whoever opens the folder next finishes a move that was cut short.
"""

import hashlib
import json
import os
import platform
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import asdict
from pathlib import Path
from types import ModuleType
from typing import Any

from bayesgp import __version__
from bayesgp.errors import InputError, Note, some

FORMAT_VERSION = 2
_LIBRARIES = ("numpy", "scipy", "pandas", "xarray", "pymc", "pytensor", "arviz")
_READY = ".ready"

command: ContextVar[list[str] | None] = ContextVar("command", default=None)
"""The command line being run, for `run.json`."""


def read_run(folder: str | Path) -> dict[str, Any]:
    """The `run.json` in `folder`, once every file that it lists is known to be whole."""
    folder = Path(folder)
    run = _manifest(folder)
    if run is None:
        raise InputError(
            f"{folder} is not a bayesgp result: it has no readable run.json. "
            "Give the folder that a command wrote with --out."
        )
    if run["format_version"] > FORMAT_VERSION:
        raise InputError(
            f"{folder} has format {run['format_version']}, and this bayesgp reads up to "
            f"{FORMAT_VERSION}. Upgrade bayesgp."
        )
    for name, size in run["files"].items():
        file = folder / name
        if name.endswith((".nc", ".npz")) and (not file.is_file() or file.stat().st_size != size):
            raise InputError(f"{file} is missing or cut short. Copy it again, or repeat the run.")
    return run


def check_destination(folder: str | Path, kind: str) -> None:
    """Refuse, before any work is done, a `folder` where a result of this `kind` cannot go."""
    _require_writable(folder := Path(folder))
    earlier = _manifest(folder)
    if earlier and earlier["kind"] != kind:
        raise InputError(
            f"{folder} holds a {earlier['kind']!r} result, which {kind!r} would spoil. "
            "Choose another --out."
        )
    if earlier and (
        edited := [name for name in earlier["files"] if _edited(folder, name, earlier)]
    ):
        raise InputError(
            f"{folder} has files that changed after bayesgp wrote them, and would be lost: "
            f"{some(edited)}. Move or rename them, or choose another --out."
        )


def _require_writable(folder: Path) -> None:
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise InputError(f"{nearest} is not a folder that can be written. Choose another --out.")


@contextmanager
def result_folder(
    folder: str | Path,
    kind: str,
    details: Mapping[str, Any],
    notes: Iterable[Note] = (),
    report: object = None,
) -> Iterator[Path]:
    """Yield a folder to write files in; on success they become the result in `folder`.

    An earlier result of the same kind is replaced, if its files are still as they were written.
    Other files there are never touched. `details` and `notes` go in `run.json`, and `report`
    is the result object to write a `report.html` for.
    """
    from concurrent.futures import ThreadPoolExecutor
    from importlib.metadata import version

    folder = Path(folder).absolute()
    _require_writable(folder)
    fresh = not folder.exists()
    home = folder.parent if fresh else folder
    home.mkdir(parents=True, exist_ok=True)
    stage = home / f".writing-{os.urandom(4).hex()}"
    stage.mkdir()
    try:
        yield stage
        run = {
            "kind": kind,
            "format_version": FORMAT_VERSION,
            "versions": {"bayesgp": __version__, "python": platform.python_version()}
            | {name: version(name) for name in _LIBRARIES},
            "command": command.get(),
            **details,
            "notes": [asdict(note) for note in notes],
        }
        with ThreadPoolExecutor() as pool:  # the draws reach the disk while the report is drawn
            sums = {file: pool.submit(_seal, file) for file in stage.iterdir()}
            if report is not None:
                page = stage / "report.html"
                page.write_text(_pages().report_html(report, run), encoding="utf-8")
                sums[page] = pool.submit(_seal, page)
        run["files"] = {file.name: file.stat().st_size for file in sorted(sums)}
        run["sha256"] = {file.name: sums[file].result() for file in sorted(sums)}
        text = json.dumps(run, indent=1, ensure_ascii=False, default=_plain)
        (stage / "run.json").write_text(text, encoding="utf-8")
        _seal(stage / "run.json")
        if fresh:
            stage.rename(folder)
        else:
            check_destination(folder, kind)
            _refuse_foreign_files(folder, stage)
            stage.rename(folder / _READY)
            _finish(folder)
    finally:
        shutil.rmtree(stage, ignore_errors=True)


class Shown:
    """A model or a result that shows in Jupyter as the summary of its report."""

    def _repr_html_(self) -> str:
        return _pages().notebook_html(self)


def _pages() -> ModuleType:
    """The one import against the flow, made only when a page is wanted."""
    from bayesgp.report import pages

    return pages


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else str(value)


def sha256(file: Path) -> str:
    """The checksum of a file."""
    digest = hashlib.sha256()
    with file.open("rb") as stream:
        while piece := stream.read(2**23):  # large, since each waits for the interpreter's lock
            digest.update(piece)
    return digest.hexdigest()


def _seal(file: Path) -> str:
    """The checksum of a file, once it is on the disk."""
    with file.open("rb+") as handle:
        os.fsync(handle.fileno())
    return sha256(file)


def _edited(folder: Path, name: str, run: Mapping[str, Any]) -> bool:
    """Whether a result's file is there, but not as it was written.

    A `run` without checksums was written after its files, so a newer file has been edited.
    """
    file = folder / name
    if not file.is_file():
        return False
    if file.stat().st_size != run["files"][name]:
        return True
    if name in run.get("sha256", ()):
        return sha256(file) != run["sha256"][name]
    return file.stat().st_mtime_ns > (folder / "run.json").stat().st_mtime_ns


def _refuse_foreign_files(folder: Path, stage: Path) -> None:
    earlier = _manifest(folder)
    ours = {"run.json", *earlier["files"]} if earlier else set()
    for file in stage.iterdir():
        if file.name not in ours and (folder / file.name).exists():
            raise InputError(
                f"{folder / file.name} was not written by bayesgp and would be overwritten. "
                "Move it, or choose another --out."
            )


def _manifest(folder: Path) -> dict[str, Any] | None:
    _finish(folder)
    return _parse(folder / "run.json")


def _parse(file: Path) -> dict[str, Any] | None:
    try:
        run = json.loads(file.read_bytes())
    except (OSError, ValueError):
        return None
    fields = {"kind": str, "format_version": int, "files": dict}
    whole = isinstance(run, dict) and all(isinstance(run.get(k), t) for k, t in fields.items())
    return run if whole else None


def _finish(folder: Path) -> None:
    ready = folder / _READY
    if not ready.is_dir():
        return
    if new := _parse(ready / "run.json"):
        old = _parse(folder / "run.json")
        for name in old["files"].keys() - new["files"].keys() if old else ():
            if old and not _edited(folder, name, old):
                (folder / Path(name).name).unlink(missing_ok=True)
        for file in sorted(ready.iterdir(), key=lambda file: file.name == "run.json"):
            file.replace(folder / file.name)
    ready.rmdir()
