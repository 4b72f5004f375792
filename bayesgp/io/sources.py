"""One input given as a file, as several files, or as a folder of them."""

import re
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from bayesgp.errors import InputError, some
from bayesgp.io.tables import Source

type Sources = Source | Sequence[Source]

_COMPANION = re.compile(
    r"(?i).*\.(tbi|csi|idx|gzi|log|nosex|hh|map|md5|sha\d+|md|pdf|docx?|pptx?|html|json|png|jpe?g"
    r"|ini|db|r|py)|(readme|md5sum|checksum).*"
)


def each_source(sources: Sources) -> list[Source]:
    """The tables and files that `sources` name, with each folder's files in order of name.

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


def data_sources(sources: Sources, what: str) -> list[Source]:
    """Each of `sources`, without the indexes, logs and documents that lie among several files.

    `what` is the kind of file that messages ask for.
    """
    if not isinstance(sources, str | Path | pd.DataFrame | Sequence):
        raise InputError(
            f"A {what} cannot be read from a {type(sources).__name__}. Give a path, or a DataFrame."
        )
    found = each_source(sources)
    if len(found) == 1:
        return found
    data = [
        s for s in found if not (isinstance(s, str | Path) and _COMPANION.fullmatch(Path(s).name))
    ]
    if not data:
        raise InputError(f"There is no {what} among: {some(found) or 'nothing'}. Give one.")
    return data
