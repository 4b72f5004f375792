"""One input given as a file, as several files, or as a folder of them."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from bayesgp.errors import InputError
from bayesgp.io.tables import Source

type Sources = Source | Sequence[Source]


def each_source(sources: Sources) -> list[Source]:
    """The tables and files named, with each folder's files in order of name.

    Hidden files and the lock files of open workbooks are passed over.
    """
    found: list[Source] = []
    for source in [sources] if isinstance(sources, str | Path | pd.DataFrame) else sources:
        if isinstance(source, pd.DataFrame) or not Path(source).expanduser().is_dir():
            found.append(source)
            continue
        inside = sorted(Path(source).expanduser().iterdir())
        files = [file for file in inside if file.is_file() and file.name[0] not in ".~"]
        if not files:
            raise InputError(f"The folder {source} holds no file. Name the files themselves.")
        found += files
    return found
