"""The rows of a wide table, each parted into its leading cells and the text of its calls."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import takewhile

import numpy as np

from bayesgp.errors import InputError
from bayesgp.io import text
from bayesgp.io.names import (
    CHROMOSOME_HEADERS,
    LINE_HEADERS,
    MARKER_HEADERS,
    PLAIN_HEADERS,
    POSITION_HEADERS,
    fold,
)

NAME_HEADERS = (*LINE_HEADERS[:-1], *MARKER_HEADERS, *PLAIN_HEADERS, LINE_HEADERS[-1])
REMARKS = ("remark", "remarks", "note", "notes", "comment", "comments")
DESCRIPTIVE = {
    *(*NAME_HEADERS, *CHROMOSOME_HEADERS, *POSITION_HEADERS, "subgenome", "alleles", "allele"),
    *("ref", "alt", "countedallele", "otherallele", "qual", "filter", "info", "format"),
    *("strand", "assembly", "center", "protlsid", "assaylsid", "panellsid", "panel", "qccode"),
    *("fid", "pat", "mat", "sex", "phenotype", "family", "pedigree", "population", "nursery"),
    *("plate", "well", "group", "unnamed0", *REMARKS),
}
_DART = re.compile(
    r"(allele|clone)id|markername|variant|snp(position)?|\w*sequence(ref|snp|alt)?|callrate|qpmr"
    r"|(oneratio|freqhom|pic|avgcount)(ref|snp|alt)?|freqhets|avgpic|(avg|stdev)readdepth|repavg"
    r"|reproducibility|(chrom|alncnt|alnevalue|strand|ratioavgcount)\w*|chr|pos(ition)?"
)
_CHARACTERS_AT_ONCE = 2**19

type Row = tuple[int, list[str], str]  # its number, its leading cells, and the rest of its text


def is_dart(header: Sequence[str]) -> bool:
    """Whether the leading headers are those of a DArT report."""
    folded = [fold(cell) for cell in header[:6]]
    clones = folded[0] == "cloneid" and len(folded) > 1 and _DART.fullmatch(folded[1])
    return bool(clones) or any(name.startswith(("alleleid", "allelesequence")) for name in folded)


def count_lead(header: Sequence[str], above: Sequence[Sequence[str]]) -> int:
    """How many columns of the `header` come before the calls.

    DArT marks its own with stars in the rows `above`.
    """
    folded = [fold(cell) for cell in header[:100]]
    if stars := [_starred(row) for row in above if row and row[0].strip() == "*"]:
        return min(stars) + len(list(takewhile(_DART.fullmatch, folded[min(stars) :])))
    if is_dart(header):
        ends = [j for j, name in enumerate(folded, 1) if name in ("repavg", "reproducibility")]
        start = max(ends, default=1)
        return start + len(list(takewhile(_DART.fullmatch, folded[start:])))
    blank = len(list(takewhile(lambda name: not name, header[:60])))
    start = max(blank, 1)
    return start + len(list(takewhile(DESCRIPTIVE.__contains__, folded[start:])))


def _starred(row: Sequence[str]) -> int:
    """The cells up to the last of the leading stars. A blank after that stands over a sample."""
    leading = takewhile(lambda cell: cell.strip() in ("*", ""), row)
    return text.extent(list(leading))


def part_rows(
    lines: Iterable[tuple[int, str]], delimiter: str, lead: int, width: int, header: str, label: str
) -> Iterator[Row]:
    """Part the `lead` cells of each of the numbered `lines` from the `width` cells that follow.

    Repeats of the `header` are passed over. A row of another length is refused, in the file
    `label`.
    """
    quoted_lead = re.compile(f'(?:(?: *"(?:[^"]|"")*" *|[^{delimiter}]*){delimiter}){{{lead}}}')
    for number, line in lines:
        if line == header or not line.lstrip(f'{delimiter} \t\n"'):
            continue
        line = line.rstrip("\n")
        if delimiter == " ":
            line = " ".join(line.split()) if "  " in line or "\t" in line else line.strip()
        if '"' in line and (found := quoted_lead.match(line)):
            cells, rest = next(text.split_rows([found[0]], delimiter))[:lead], line[found.end() :]
            if '"' in rest:
                calls = next(text.split_rows([rest], delimiter))
                rest = delimiter.join(call.replace(delimiter, ".") for call in calls)
        else:
            *cells, rest = line.split(delimiter, lead)
        marks = np.frombuffer(rest.encode(), np.uint8) == ord(delimiter)  # 5× str.count's speed
        surplus = int(np.count_nonzero(marks)) + 1 - width
        if surplus > 0 and rest.endswith(delimiter * surplus):
            rest, surplus = rest[:-surplus], 0
        if line[0] == "#" and (
            len(cells) < lead or (line[1] in " #" and not rest.strip(delimiter))
        ):
            continue
        if surplus or len(cells) < lead:
            raise InputError(
                f"{label}, row {number} has {len(cells) + width + surplus:,} cells, and the header "
                f"has {lead + width:,}. Mend the row; if the file was cut short, copy it again."
            )
        yield number, cells, rest


def vcf_calls(row: Row) -> str:
    """The first field of each cell of a VCF's row, with a haploid call as a homozygote."""
    calls = re.sub(":[^\t]*", "", row[2]) if ":" in row[1][-1] else row[2]
    if row[1][-1].startswith("GT") and len(calls) != 4 * calls.count("\t") + 3:
        return re.sub(r"(?<![^\t])(\d+)(?![^\t])", r"\1/\1", calls)
    return calls


def batches(rows: Iterable[Row]) -> Iterator[list[Row]]:
    """Rows in batches that are small enough to stay in the cache."""
    batch, size = [], 0
    for row in rows:
        batch.append(row)
        if (size := size + len(row[2]) + 1) >= _CHARACTERS_AT_ONCE:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
