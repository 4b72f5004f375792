"""VCF through cyvcf2, and PLINK's binary set through bed-reader."""

from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from bayesgp.errors import InputError
from bayesgp.io import text
from bayesgp.io.alleles import ALLELES
from bayesgp.io.cells import read_cells
from bayesgp.io.dosages import decode, polyploid
from bayesgp.io.genotypes import MULTI_ALLELIC, Genotypes, line_index, marker_table
from bayesgp.io.tables import clean
from bayesgp.limits import require_memory, require_size

_FROM_TYPE = np.array([0, 1, 2, np.nan], np.float32)  # cyvcf2's gt_types
_VARIANTS_AT_ONCE = 256


def read_vcf(path: Path) -> Genotypes:
    """The count of the ALT allele, from GT or, in records without it, from DS.

    `path` is a VCF, gzipped or not, or a BCF. cyvcf2 has no Windows build, and htslib refuses
    repeated samples and files that an editor has touched. The table reader takes those, and names
    the row of any real fault.
    """
    binary = path.suffix.lower() == ".bcf"
    text.require_whole(path)
    samples, expected = ([], 0.0) if binary else _survey(path)
    require_size(lines=len(samples))
    require_memory(len(samples) * expected * 5, f"Reading {path}")
    try:
        named, sites, calls = _records(path)
    except (InputError, MemoryError):
        raise
    except Exception as error:  # cyvcf2 raises the bare class
        if binary:
            raise InputError(f"{path} cannot be read ({error}). Give it as a VCF.") from None
        return _vcf_as_table(path)
    samples = samples or named
    dosage = np.empty((len(samples), len(sites)), np.float32)
    for start in range(0, len(sites), _VARIANTS_AT_ONCE):
        block = calls[start : start + _VARIANTS_AT_ONCE]
        rows = [_FROM_TYPE.take(row) if row.dtype == np.int8 else row for row in block]
        dosage[:, start : start + len(block)] = np.array(rows).T
    return _biallelic(Genotypes(line_index(map(clean, samples)), _vcf_markers(sites), dosage))


def _records(path: Path) -> tuple[list[str], pd.DataFrame, list[np.ndarray]]:
    """The samples, the sites, and each site's genotype types (int8) or dosages."""
    from cyvcf2 import cyvcf2

    cyvcf2.set_htslib_log_level(0)  # it warns of every contig that the header leaves out
    sites, calls = [], []
    with closing(cyvcf2.VCF(str(path), gts012=True, strict_gt=True)) as vcf:
        for variant in vcf:
            if not (fields := variant.FORMAT):  # asked first: ALT crashes on a blank line
                raise ValueError("a record has no calls")
            sites.append(
                (variant.CHROM, variant.POS, variant.ID, variant.REF, ",".join(variant.ALT))
            )
            require_size(markers=len(sites))
            name = variant.ID or f"{variant.CHROM}_{variant.POS}"
            if "GT" in fields:
                calls.append(variant.gt_types.astype(np.int8))
                if variant.ploidy > 2:
                    raise polyploid(f"{path}: a call with {variant.ploidy} alleles", name)
            elif "DS" in fields:
                doses = variant.format("DS")[:, 0]  # htslib's missing is a signalling NaN
                calls.append(np.where(np.isnan(doses), np.float32(np.nan), doses))
                if (calls[-1] > 2.001).any():
                    raise polyploid(f"{path}: DS {np.nanmax(calls[-1]):g}", name)
            else:
                raise InputError(f"{path} has neither GT nor DS at {name}. Give called genotypes.")
        if not sites:
            raise InputError(f"{path} has no markers. Give a VCF with records below its header.")
        table = pd.DataFrame(sites, columns=["#CHROM", "POS", "ID", "REF", "ALT"])
        return vcf.samples, table, calls


def _survey(path: Path) -> tuple[list[str], float]:
    """The samples, and about how many records there are."""
    with text.open_text(path) as (stream, share):
        header = next((line for line in stream if line.strip() and line[:2] != "##"), "")
        if not header.startswith("#CHROM") or header.count("\t") < 9:
            raise InputError(f"{path} has no #CHROM line with samples. Give a VCF with genotypes.")
        samples, records = header.rstrip("\t\n").split("\t")[9:], stream.readlines(2**22)
        for record in records:  # htslib drops surplus calls, and says nothing
            if (calls := record.rstrip("\t\n").count("\t") - 8) > len(samples):
                raise InputError(
                    f"{path} has {len(samples):,} sample names and {calls:,} calls in a row, so "
                    "calls would go to the wrong lines. Restore the names in its #CHROM line."
                )
        return samples, len(records) / share()


def _vcf_as_table(path: Path) -> Genotypes:
    cells = read_cells(path, str(path))
    markers = _vcf_markers(cells.lead)
    genotypes = decode(
        cells, cells.columns, marker_table(map(str, range(len(markers)))), True, "0/1/2"
    )
    kept = np.zeros(len(markers), bool)
    kept[genotypes.markers.index.astype(int)] = True
    genotypes = replace(genotypes, markers=markers[kept], notes=())
    return _biallelic(genotypes, markers.index[~kept])


def _vcf_markers(sites: pd.DataFrame) -> pd.DataFrame:
    unnamed = sites["ID"].isna() | sites["ID"].isin([".", ""])
    names = sites["ID"].mask(unnamed, sites["#CHROM"] + "_" + sites["POS"].astype("str"))
    return marker_table(
        names,
        chromosome=sites["#CHROM"],
        position=sites["POS"].astype(float),
        counted_allele=sites["ALT"].str.upper().replace(".", ""),
        other_allele=sites["REF"].str.upper(),
        coding="0/1/2",
    )


def _biallelic(genotypes: Genotypes, gone: Iterable[str] = ()) -> Genotypes:
    markers = genotypes.markers
    many = markers["counted_allele"].str.contains(",").to_numpy(bool)
    if markers.index.has_duplicates:  # a site split into a row for each ALT
        sites = markers.reset_index()[["marker", "chromosome", "position", *ALLELES]]
        kinds = sites.groupby(["marker", "chromosome", "position"])[ALLELES].transform("nunique")
        many = many | (kinds.max(axis=1) > 1).to_numpy()
    names = [*gone, *markers.index[many].unique()]
    return (genotypes.take(markers=~many) if many.any() else genotypes).noting(
        *MULTI_ALLELIC, names
    )


def plink_lines(families: Iterable[str], individuals: Iterable[str]) -> list[str]:
    """The names of `individuals`, after those of their `families` where they are not distinct."""
    pairs = list(zip(families, individuals, strict=True))
    distinct = len({name for _, name in pairs}) == len(set(pairs))
    return [name if distinct else f"{family}_{name}" for family, name in pairs]


def _plink_table(path: Path, columns: list[str]) -> pd.DataFrame:
    """A .bim or .fam. Tabs or spaces part its cells, and nothing in it is a quote or a comment."""
    with text.open_text(text.existing_file(path)) as (stream, _):
        lines = [line.strip() for line in stream if line.strip()]
    rows = [line.split("\t") if line.count("\t") == 5 else line.split() for line in lines]
    if set(map(len, rows)) != {6}:
        raise ValueError(f"the rows of {path.name} need six cells each")
    return pd.DataFrame(rows, columns=columns, dtype="str")


def bed_blocks(path: Path, most_cells: float = np.inf) -> Iterator[Genotypes]:
    """The count of allele 1 in the .bed file `path`, in blocks of lines of about `most_cells`."""
    from bed_reader import open_bed

    try:
        sites = _plink_table(path.with_suffix(".bim"), ["#CHROM", "ID", "cm", "POS", "ALT", "REF"])
        samples = _plink_table(path.with_suffix(".fam"), ["FID", "IID", "PAT", "MAT", "SEX", "Y"])
        require_size(len(samples), len(sites))
        markers = _vcf_markers(sites.replace({"REF": {"0": "", ".": ""}, "ALT": {"0": ""}}))
        if (centimorgans := sites["cm"].astype(float).to_numpy()).max() > 0:
            markers["cm"] = centimorgans
            if not markers["position"].any():
                markers["position"] = centimorgans
        lines = line_index(plink_lines(samples["FID"], samples["IID"]))
        with open_bed(text.existing_file(path), len(lines), len(markers)) as bed:
            whole = lines.has_duplicates or most_cells == np.inf
            step = len(lines) if whole else max(int(most_cells / len(markers)), 1)
            require_memory(min(step, len(lines)) * len(markers) * 5, f"Reading {path}")
            for start in range(0, len(lines), step):
                rows = slice(start, start + step)
                yield Genotypes(lines[rows], markers, bed.read((rows, slice(None)), order="C"))
    except InputError:
        raise
    except ValueError as error:
        raise InputError(
            f"{path} is not a whole PLINK set ({error}). Copy its .bed, .bim and .fam again."
        ) from None
