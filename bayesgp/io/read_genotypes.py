"""Genotypes from any of the formats, with their map and their major genes."""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from bayesgp.errors import InputError, some
from bayesgp.io import text
from bayesgp.io.agreement import unnamed
from bayesgp.io.alleles import ALLELES, recount
from bayesgp.io.cells import cell_blocks
from bayesgp.io.dosages import CODINGS
from bayesgp.io.genes import add_genes, read_genes
from bayesgp.io.genotype_tables import Hints, from_cells
from bayesgp.io.genotypes import Genotypes
from bayesgp.io.joining import join
from bayesgp.io.maps import apply_map, assign_subgenomes, read_map
from bayesgp.io.repeats import merge_repeats
from bayesgp.io.samples import with_line_names
from bayesgp.io.sources import Sources, data_sources
from bayesgp.io.tables import Source, label_of
from bayesgp.io.variant_files import bed_blocks, read_vcf
from bayesgp.limits import require_size

_PLINK = (".bed", ".bim", ".fam")


def read_genotypes(
    source: Sources | Genotypes,
    markers: Source | None = None,
    *,
    genes: Source | None = None,
    orientation: str | None = None,
    coding: str | None = None,
    numbering: str | None = None,
    known_lines: Collection[str] = (),
) -> Genotypes:
    """Read a VCF, a PLINK set, or a table of dosages or calls. No marker or line is filtered.

    Parameters
    ----------
    source
        A file or a DataFrame, a list of them, or a folder. Several are joined by name.
    markers
        A map: marker, chromosome, position, and optionally subgenome and counted_allele.
    genes
        A sheet of major-gene calls, added as markers that can be fixed effects only.
    orientation
        "lines-in-rows" or "markers-in-rows", where a table's headers do not say.
    coding
        "0/1/2", "0/1", "-1/0/1" or "2/1/0", where a table's numbers do not show it.
    numbering
        How chromosomes that are bare numbers run, such as "wheat-by-group".
    known_lines
        Names from elsewhere, such as the phenotypes. They tell which way round a table is, and
        which part of a sample's name is the line's.

    Returns
    -------
    Genotypes
        `lines`, `markers`, `dosage` (0 to 2, NaN where missing), and `notes` on what was assumed.

    Examples
    --------
    >>> import bayesgp as bgp, pandas as pd
    >>> calls = pd.DataFrame({"line": list("abc"), "m1": ["AA", "AG", "GG"], "m2": [2, None, 0]})
    >>> bgp.read_genotypes(calls).dosage.tolist()
    [[0.0, 2.0], [1.0, nan], [2.0, 0.0]]
    """
    table = None if markers is None else read_map(markers)
    if not isinstance(source, Genotypes):
        hints = Hints(orientation, coding, lines=known_lines)
        if table is not None:
            hints = replace(hints, usual_coding=usual_coding(table), markers=table.index.tolist())
        genotypes = read_joined(genotype_files(source, markers, genes), hints, table)
    elif table is None and genes is None and numbering is None:
        return source
    else:
        genotypes = replace(source, dosage=source.dosage.copy())
    require_size(*genotypes.dosage.shape)
    if genes is not None:
        genotypes = add_genes(genotypes, read_genes(genes))
    if table is not None:
        genotypes = apply_map(genotypes, table)
    return assign_subgenomes(genotypes, numbering)


def genotype_files(sources: Sources, *others: Source | None) -> list[Source]:
    """Each table, file and PLINK set among `sources` once, without a folder's logs and `others`."""
    found = data_sources(sources, "genotype file")
    if len(found) == 1:
        return found
    taken = {
        Path(other).expanduser().resolve() for other in others if isinstance(other, str | Path)
    }
    files = []
    for source in found:
        if isinstance(source, str | Path):
            path = Path(source).expanduser()
            place = (bed_path(path) if path.suffix in _PLINK else path).resolve()
            if place in taken:
                continue
            taken.add(place)
        files.append(source)
    if not files:
        raise InputError(f"There is no genotype file among: {some(found)}. Give one.")
    return files


def read_joined(
    files: Sequence[Source], hints: Hints, table: pd.DataFrame | None = None, check: bool = True
) -> Genotypes:
    """The `files` as one set of genotypes, read as the `hints` say, with repeats merged.

    `table` is a map, and `check` goes to `join`.
    """

    def read(file: Source, hints: Hints) -> Genotypes:
        return with_line_names(merge_repeats(read_calls(file, hints)), hints.lines)

    parts: list[Genotypes] = []
    for file in files:
        parts.append(read(file, hints))
        if len(files) == 1:
            return flag_missing(parts[0])
        lines, markers = parts[-1].lines, parts[-1].markers.index
        hints = replace(hints, lines={*hints.lines, *lines}, markers={*hints.markers, *markers})
    named = not any(unnamed(part.markers).all() for part in parts)
    codings = [usual_coding(part.markers) for part in parts]
    for k, part in enumerate(parts):
        if codings[k] == "0/1" and not shows_inbreds(part.dosage / 2):
            for other, coding in zip(parts, codings, strict=True):
                if coding != "0/1" and part.markers.index.isin(other.markers.index).any():
                    parts[k] = read(files[k], replace(hints, usual_coding=coding))
                    break
        if table is not None:
            stated = table[~table.index.duplicated()].reindex(parts[k].markers.index)
            parts[k] = recount(parts[k], stated.reindex(columns=ALLELES).fillna(""))[0]
    labels = [label_of(file, f"genotype table {k}") for k, file in enumerate(files, 1)]
    return flag_missing(join(parts, labels, named, check))


def shows_inbreds(values: np.ndarray) -> bool:
    """Whether `values` of only 0 and 1 are so many that dosages would have shown a 2 or a -1."""
    return min(values.shape) >= 10 and int(np.count_nonzero(values == 1)) >= 1000


def usual_coding(markers: pd.DataFrame) -> str | None:
    """How the file that a table of markers came from was coded, if the table says."""
    if "coding" not in markers:
        return None
    codings = markers["coding"][markers["coding"].isin(CODINGS)].mode()
    return codings.iloc[0] if len(codings) else None


def file_kind(source: Source) -> str:
    """Which reader a source needs: "bed", "vcf" or "table"."""
    if isinstance(source, pd.DataFrame):
        return "table"
    path = Path(source).expanduser()
    if path.suffix in _PLINK or (not path.exists() and Path(f"{path}.bed").exists()):
        return "bed"
    suffix = text.existing_file(path).suffix.lower()
    if suffix == ".bcf" or suffix in text.WORKBOOKS:
        return "vcf" if suffix == ".bcf" else "table"
    with text.open_text(path, peek=True) as (stream, _):
        start = stream.read(2**12)
    return "vcf" if re.search(r"(?m)^\W*(##fileformat=VCF|#CHROM\tPOS\tID)", start) else "table"


def bed_path(source: Source) -> Path:
    """The .bed file of the PLINK set that `source` names by any of its files, or by their stem."""
    path = Path(source).expanduser()
    return path.with_suffix(".bed") if path.suffix in _PLINK else Path(f"{path}.bed")


def read_calls(source: Source, hints: Hints) -> Genotypes:
    """The genotypes in one `source`, read as the `hints` say, with any repeats still in them."""
    kind, label = file_kind(source), label_of(source, "genotype table")
    if kind == "bed":
        genotypes = next(bed_blocks(bed_path(source)))
    elif kind == "vcf":
        genotypes = read_vcf(Path(source).expanduser())
    else:
        hints = replace(hints, frame=isinstance(source, pd.DataFrame))
        genotypes = from_cells(next(cell_blocks(source, label)), hints)
    if not genotypes.dosage.size or (
        np.isnan(genotypes.dosage[0]).all() and np.isnan(genotypes.dosage).all()
    ):
        why = "".join(f" {note}." for note in genotypes.notes if note.topic == "multi-allelic")
        raise InputError(f"{label} has no calls that can be used.{why} Give another file.")
    return genotypes


def flag_missing(genotypes: Genotypes) -> Genotypes:
    """The `genotypes`, with a note on the lines that lack more than half of their calls."""
    if not np.isnan(genotypes.dosage.min()):
        return genotypes
    missing = np.array([np.count_nonzero(np.isnan(row)) for row in genotypes.dosage])
    share = missing / genotypes.dosage.shape[1]
    poor = [f"{genotypes.lines[i]} ({share[i]:.0%})" for i in np.flatnonzero(share > 0.5)]
    return genotypes.noting(
        "missing", "{n} line[s] [has|have] over 50% of their calls missing", poor
    )
