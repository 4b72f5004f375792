"""One set of genotypes, and writers of it in every format. They share no code with the readers."""

import gzip
from dataclasses import dataclass

import numpy as np
import pandas as pd

IUPAC = {"AG": "R", "CT": "Y", "CG": "S", "AT": "W", "GT": "K", "AC": "M"}


@dataclass
class Panel:
    dosage: np.ndarray
    lines: list
    map: pd.DataFrame  # marker, chromosome, position, counted_allele, other_allele

    @property
    def markers(self):
        return self.map["marker"].tolist()

    @property
    def frame(self):
        return pd.DataFrame(self.dosage, pd.Index(self.lines, name="line"), self.markers)

    def swapped(self, which=slice(None)):
        dosage, table = self.dosage.copy(), self.map.copy()
        dosage[:, which] = 2 - dosage[:, which]
        alleles = ["counted_allele", "other_allele"]
        table.loc[table.index[which], alleles] = table[alleles].to_numpy()[which, ::-1]
        return Panel(dosage, self.lines, table)

    def take(self, lines=slice(None), markers=slice(None)):
        names = np.array(self.lines)[lines].tolist()
        table = self.map.iloc[markers].reset_index(drop=True)
        return Panel(self.dosage[lines][:, markers], names, table)

    def cells(self, calls, missing):
        """Lines × markers of text: calls(counted, other) gives the text of 0, 1 and 2."""
        pairs = zip(self.map["counted_allele"], self.map["other_allele"], strict=True)
        words = np.array([[*calls(*pair), missing] for pair in pairs], object)
        return words[np.arange(len(words)), np.nan_to_num(self.dosage, nan=3).astype(int)]


def panel(seed=0, lines=12, markers=30, missing=0.1, inbred=False):
    random = np.random.default_rng(seed)
    dosage = random.choice(np.float32([0, 2] if inbred else [0, 1, 2]), (lines, markers))
    dosage[random.random(dosage.shape) < missing] = np.nan
    dosage[:2] = [[0], [2]]
    alleles = np.array([random.choice(list("ACGT"), 2, replace=False) for _ in range(markers)])
    table = pd.DataFrame(
        {
            "marker": [f"x{j}q" for j in range(markers)],
            "chromosome": np.sort(random.choice(["1A", "1B", "2D"], markers)),
            "position": 1000.0 * np.arange(1, markers + 1),
            "counted_allele": alleles[:, 0],
            "other_allele": alleles[:, 1],
        }
    )
    names = ["NA", "007", "1E5", *(f"L-{i}" for i in range(3, lines))]
    return Panel(dosage, names[:lines], table)


def write(path, rows, delimiter=","):
    text = "".join(delimiter.join(map(str, row)) + "\n" for row in rows).encode()
    path.write_bytes(gzip.compress(text) if path.suffix == ".gz" else text)
    return path


def table(calls, missing, delimiter=",", name="g.csv", by_marker=False, corner=None):
    def writer(p, folder):
        cells = p.cells(calls, missing)
        names, header = (p.markers, p.lines) if by_marker else (p.lines, p.markers)
        first = ("marker" if by_marker else "line") if corner is None else corner
        body = zip(names, cells.T if by_marker else cells, strict=True)
        return write(folder / name, [[first, *header], *([n, *r] for n, r in body)], delimiter)

    return writer


def vcf(p, folder, name="g.vcf", calls=("0/0", "1|0", "1/1"), missing="./.", field="GT"):
    kinds = {"GT": "1,Type=String", "DS": "A,Type=Float", "DP": "1,Type=Integer"}
    rows = [["##fileformat=VCFv4.2"]]
    rows += [[f'##FORMAT=<ID={k},Number={v},Description="">'] for k, v in kinds.items()]
    rows += [["#CHROM", "POS", "ID", "REF", "ALT", "QUAL", "FILTER", "INFO", "FORMAT", *p.lines]]
    for m, row in zip(p.map.itertuples(), p.cells(lambda *_: calls, missing).T, strict=True):
        site = [m.chromosome, int(m.position), m.marker, m.other_allele, m.counted_allele]
        rows.append([*site, ".", "PASS", ".", field, *row])
    return write(folder / name, rows, "\t")


def hapmap(p, folder, one_letter=False):
    header = "rs# alleles chrom pos strand assembly# center protLSID assayLSID panelLSID QCcode"
    if one_letter:
        cells = p.cells(lambda c, o: (o, IUPAC["".join(sorted(c + o))], c), "N")
    else:
        cells = p.cells(lambda c, o: (o + o, c + o, c + c), "NN")
    rows = [[*header.split(), *p.lines]]
    for m, row in zip(p.map.itertuples(), cells.T, strict=True):
        alleles = f"{m.other_allele}/{m.counted_allele}"
        rows.append([m.marker, alleles, m.chromosome, int(m.position), "+", *["NA"] * 6, *row])
    return write(folder / "g.hmp.txt", rows, "\t")


def bed(p, folder):
    codes = np.array([3, 2, 0, 1])[np.nan_to_num(p.dosage, nan=3).astype(int)].T
    codes = np.pad(codes, ((0, 0), (0, -len(p.lines) % 4))).reshape(len(codes), -1, 4)
    (folder / "g.bed").write_bytes(b"\x6c\x1b\x01" + np.uint8(codes @ [1, 4, 16, 64]).tobytes())
    write(folder / "g.fam", [[0, line, 0, 0, 0, -9] for line in p.lines], " ")
    sites = [[m.chromosome, m.marker, 0, int(m.position), *m[-2:]] for m in p.map.itertuples()]
    write(folder / "g.bim", sites, "\t")
    return folder / "g.bed"


def raw(p, folder):
    header = ["FID", "IID", "PAT", "MAT", "SEX", "PHENOTYPE"]
    rows = [header + (p.map["marker"] + "_" + p.map["counted_allele"]).tolist()]
    body = zip(p.lines, p.cells(lambda *_: "012", "NA"), strict=True)
    return write(folder / "g.raw", rows + [["F", n, 0, 0, 0, -9, *row] for n, row in body], " ")


def dart(p, folder, two_rows=True):
    lead = ["AlleleID", "SNP", "Chrom_Wheat", "ChromPos_Wheat", "RepAvg"]
    rows = [["*"] * 5 + ["plate"] * len(p.lines), lead + p.lines]
    codings = ("110", "011") if two_rows else ("021",)
    cells = [p.cells(lambda *_, c=coding: c, "-").T for coding in codings]
    for j, m in enumerate(p.map.itertuples()):
        changes = ["", f"9:{m.other_allele}>{m.counted_allele}"][-len(codings) :]
        for change, calls in zip(changes, cells, strict=True):
            rows.append([m.marker, change, m.chromosome, int(m.position), 1, *calls[j]])
    return write(folder / "dart.csv", rows)


def workbook(p, folder):
    p.frame.to_excel(folder / "g.xlsx")
    return folder / "g.xlsx"


def bases(separator):
    return lambda c, o: (o + separator + o, c + separator + o, c + separator + c)


csv = table(lambda *_: "012", "")
WITH_ALLELES = {
    "vcf": vcf,
    "vcf.gz": lambda p, f: vcf(p, f, "g.vcf.gz", ("0/0:3", "0/1:12", "1/1:."), "./1:0", "GT:DP"),
    "vcf DS": lambda p, f: vcf(p, f, calls="012", missing=".", field="DS"),
    "hapmap": hapmap,
    "hapmap IUPAC": lambda p, f: hapmap(p, f, one_letter=True),
    "bed": bed,
    "raw": raw,
    "dart two-row": dart,
    "dart one-row": lambda p, f: dart(p, f, two_rows=False),
}
NUCLEOTIDES = {
    "AG": table(bases(""), "--", "\t", by_marker=True),
    "A/G": table(bases("/"), "-", "\t", corner=""),
    "A:G": table(bases(":"), "Uncallable"),
}
WITHOUT_ALLELES = {
    "csv": csv,
    "gz NA": table(lambda *_: "012", "NA", name="g.csv.gz"),
    "transposed": table(lambda *_: "012", ".", "\t", by_marker=True),
    "-1/0/1": table(lambda *_: (-1, 0, 1), "NaN", ";"),
    "-9": table(lambda *_: "012", "-9", " "),
    "decimal commas": table(lambda *_: ("0,0", "1,0", "2,0"), "", ";"),
    "long decimals": table(lambda *_: ("0.0000", "1.0000", "2.0000"), "NA"),
    "quoted": table(lambda *_: ('"0"', '"1"', '"2"'), '""'),
    "AB": table(lambda *_: ("AA", "AB", "BB"), "--", "\t"),
    "ABH": table(lambda *_: "AHB", "-"),
    "KASP": table(lambda *_: ("X:X", "X:Y", "Y:Y"), "No Call", "\t"),
    "0/1 calls": table(lambda *_: ("0/0", "0/1", "1/1"), "./."),
    "xlsx": workbook,
    "frame": lambda p, f: p.frame,
    "frame with column": lambda p, f: p.frame.reset_index(),
    "frame of text": lambda p, f: pd.DataFrame(p.cells(lambda *_: "AHB", None), p.lines, p.markers),
}
FORMATS = WITH_ALLELES | NUCLEOTIDES | WITHOUT_ALLELES


def items(result, topic):
    """Everything that a result's notes on a topic list."""
    return [item for note in result.notes if note.topic == topic for item in note.items]
