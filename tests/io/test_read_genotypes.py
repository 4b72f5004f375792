import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import bayesgp as bgp
from bayesgp import limits
from bayesgp.errors import InputError
from bayesgp.io import wide_rows
from bayesgp.io.read_genotypes import read_genotypes
from tests.io import files
from tests.io.files import FORMATS, WITH_ALLELES, items, panel


@pytest.fixture
def read(tmp_path):
    def read(text, *args, name="g.csv", **options):
        (tmp_path / name).write_bytes(text.encode())
        return read_genotypes(tmp_path / name, *args, **options)

    return read


@pytest.mark.parametrize("form", FORMATS)
def test_random_panels_read_back_from_every_format(form, tmp_path, monkeypatch):
    monkeypatch.setattr(wide_rows, "_CHARACTERS_AT_ONCE", 150)
    for seed in range(4):
        random = np.random.default_rng(seed)
        p = panel(seed, random.integers(3, 80), random.integers(2, 40), missing=0.1 * seed)
        got = read_genotypes(
            FORMATS[form](p, tmp_path), p.map if form in files.NUCLEOTIDES else None
        )
        assert (got.lines.tolist(), got.markers.index.tolist()) == (p.lines, p.markers)
        assert_array_equal(got.dosage, p.dosage, strict=True)
        assert got.dosage.flags.c_contiguous
        if form in WITH_ALLELES:
            assert got.markers["counted_allele"].tolist() == p.map["counted_allele"].tolist()
        if form in WITH_ALLELES and form != "raw":
            assert_array_equal(got.markers["position"], p.map["position"])
            assert_array_equal(got.markers["subgenome"], p.map["chromosome"].str[1])


def test_every_format_gives_the_same_fit(tmp_path):
    p = panel(1, 40, 60)
    y = np.nan_to_num(p.dosage, nan=1).sum(axis=1) + np.random.default_rng(1).normal(0, 3, 40)
    trial = pd.DataFrame({"line": p.lines, "y": y})
    places = p.map[["marker", "chromosome", "position"]]
    fits = [
        bgp.Model(bgp.Dataset(writer(p, tmp_path), trial, places), "y", "ABD").reml().loglik
        for writer in FORMATS.values()
    ]
    assert np.ptp(fits) < 1e-4


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffLine,a,b,c\r\nx,0,1,2\r\ny,2,,0\r\n",
        "Lab run 7\n\nline;a;b;c\nx;0;1;2\n;;;\ny;2;NA;0\n\n",
        "Lab run 7,,,\n line , a, b ,c,,\nx, 0, 1, 2,,\ny ,2, n/a,0,,\n",
        '"a" "b" "c"\n"x" 0 1 2\n"y" 2 NA 0\n',
        ",line,a,b,c\n0,x,0.0,1.0,2.0\n1,y,2.0,,0.0",
        "# fjFile = GENOTYPE\n\ta\tb\tc\nx\t0\t1\t2\ny\t2\t-\t0\n",
        "line,a,b,c\rx,0,1,2\rline,a,b,c\ry,2,?,0\r",
        'line,family,a,b,c\nx,"p, q",0,1,2\ny,r,2,,0\n',
        "SNP,chr,pos,x,y\na,1A,1,0,2\nb,1A,2,1,\nc,1B,1,2,0\n",
        "line,a,b,c\nx,0,A:G,2\ny,2,,0\n",
    ],
)
def test_tables_as_people_save_them(read, text):
    got = read(text)
    assert (got.lines.tolist(), got.markers.index.tolist()) == (["x", "y"], ["a", "b", "c"])
    assert_array_equal(got.dosage, [[0, 1, 2], [2, np.nan, 0]])


def test_codings(read):
    assert_array_equal(read("line,a,b\nx,0,1\ny,0.5,1\n").dosage, [[0, 2], [1, 2]])
    assert_array_equal(read("line,a,b\nx,0,1\n", coding="0/1/2").dosage, [[0, 1]])
    assert_array_equal(read("line,a,b\nx,0.25,2.01\n").dosage, [[0.25, 2]])


def test_orientation_comes_from_other_files_or_is_asked_for(read):
    text = ",p,q\nu,0,2\nv,2,1\nw,0,0\n"
    with pytest.raises(InputError, match="--orientation"):
        read(text)
    assert read(text, orientation="markers-in-rows").lines.tolist() == ["p", "q"]
    assert read(text, known_lines=["u", "w"]).lines.tolist() == ["u", "v", "w"]
    table = pd.DataFrame({"marker": ["u", "v", "w"], "chromosome": "1A"})
    assert read(text, table).lines.tolist() == ["p", "q"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("line,a,b\nx,0,4\ny,2,3\n", r"row 2 \(x\), column 'b': '4' is a polyploid.*them: b\."),
        ("line,a,b\nx,AABB,AAAB\n", "polyploid"),
        ("line,a,b\nx,0,1\ny,2,1\nz,oops,1\n", r"row 4 \(z\), column 'a': 'oops'"),
        ("line,a,b\nx,0,Rht-D1b\n", "--genes"),
        ("line,a,b\nx,-1,2\n", "'-1' does not fit"),
        ("line,a,b,c\nx,0,1,2\ny,0,1,2\nz,0,1\n", "row 4 has 3 cells"),
        ("line,a,b\nx,0,1\n,2,2\n", "no line name"),
        ("line,a,b\nx,,\n", "no calls"),
        ("line,marker,call\nx,a,0\nx,b,2\n", "as a grid"),
        ("a,b,line\n0,2,x\n", "first column"),
        ("line,a,b\n", "no calls"),
        ("", "empty"),
    ],
)
def test_bad_tables_are_refused(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


def test_repeats_merge_and_conflicts_become_missing(read):
    got = read("line,a,b,c,a\nx,0,1,,0\ny,2,2,0,0\nx,0,2,2,\n")
    assert_array_equal(got.dosage, [[0, np.nan, 2], [np.nan, 2, 0]])
    assert items(got, "conflicts") == ["a at y", "x at b"]
    assert items(got, "repeats") == ["a", "x"]


def test_multi_allelic_markers_and_poor_lines_are_listed(read):
    got = read("line,a,b,c,d\nx,AA,AG,CC,TT\ny,CC,GG,CT,TA\nz,GG,NN,NN,TT\n")
    assert got.markers.index.tolist() == ["b", "c", "d"]
    assert (items(got, "multi-allelic"), items(got, "missing")) == (["a"], ["z (67%)"])


def test_hapmap_deletions_are_alleles(read):
    lead = "rs# alleles chrom pos strand assembly# center protLSID assayLSID panel QCcode"
    rows = [f"{lead} x y z", f"a +/- 1 1 {'NA ' * 7}+ - 0", f"b A/G 1 2 {'NA ' * 7}A - G"]
    got = read("\n".join(rows).replace(" ", "\t"))
    assert_array_equal(got.dosage, [[0, 0], [2, np.nan], [1, 2]])


VCF = "##fileformat=VCFv4.2\n#CHROM POS ID REF ALT QUAL FILTER INFO FORMAT x y\n".replace(" ", "\t")


@pytest.mark.parametrize("library", [True, False])
def test_vcf_oddities_with_and_without_cyvcf2(read, monkeypatch, library):
    if not library:
        monkeypatch.setitem(sys.modules, "cyvcf2", None)
    records = [
        "1A 5 . A G . . . GT:DP 0/1:3 ./1:2",
        "1A 6 t A G,T . . . GT 0/2 1/1",
        "1A 7 s A G . . . GT 0/0 1/1",
        "1A 7 s A C . . . GT 1/1 0/0",
        "1A 8 h A G . . . GT 1 0",
        "1A 9 r A G . . . GT 0|1 1|1",
    ]
    got = read(VCF + "\n".join(records).replace(" ", "\t") + "\n", name="g.vcf")
    assert got.markers.index.tolist() == ["1A_5", "h", "r"]
    assert_array_equal(got.dosage, [[1, 2, 1], [np.nan, 0, 2]])
    assert items(got, "multi-allelic") == ["t", "s"]
    with pytest.raises(InputError, match=r"polyploid.*tetra"):
        read(VCF + "1A 5 tetra A G . . . GT 0/0/0/1 0/1/1/1\n".replace(" ", "\t"), name="g.vcf")


@pytest.mark.parametrize(("before", "after"), [("\ufeff", ""), ("", "\n\n")])
def test_vcf_that_an_editor_touched(tmp_path, before, after):
    p = panel()
    path = files.vcf(p, tmp_path)
    path.write_bytes(before.encode() + path.read_bytes() + after.encode())
    assert_array_equal(read_genotypes(path).dosage, p.dosage)


@pytest.mark.parametrize("cut", range(2, 34, 3))
def test_vcf_cut_anywhere_in_a_record(read, cut):
    record = "1A 5 name A G . PASS . GT:DP 0/1:3 1/1:2\n".replace(" ", "\t")
    with pytest.raises(InputError, match="row 4"):
        read(VCF + record + record[:cut], name="g.vcf")


def test_vcf_with_a_sample_twice(tmp_path):
    p = panel()
    got = read_genotypes(files.vcf(p.take([*range(12), 4]), tmp_path))
    assert_array_equal(got.dosage, p.dosage)
    assert items(got, "repeats") == ["L-4"]


@pytest.mark.parametrize("form", ["vcf", "vcf.gz", "gz NA", "csv", "bed", "hapmap", "xlsx"])
def test_files_cut_short_are_refused(form, tmp_path):
    path = FORMATS[form](panel(markers=300), tmp_path)
    path.write_bytes(path.read_bytes()[:-21])
    with pytest.raises(InputError, match=r"cut short|not a whole|not a readable"):
        read_genotypes(path)


@pytest.mark.parametrize("form", ["csv", "transposed", "vcf", "bed", "frame"])
def test_limits_and_memory(form, tmp_path, monkeypatch):
    source = FORMATS[form](panel(), tmp_path)
    for limit in ("MAX_LINES", "MAX_MARKERS"):
        with monkeypatch.context() as patch:
            patch.setattr(limits, limit, 10)
            with pytest.raises(InputError, match="the limit is 10"):
                read_genotypes(source)
    monkeypatch.setattr(limits, "_SMALL", 0)
    monkeypatch.setattr(limits, "available_memory", lambda: 100)
    with pytest.raises(InputError, match=r"needs about .* GiB"):
        read_genotypes(source)


REAL = {
    "breedbase_dosage_cassava.tsv": (9, 3839),
    "dart_silico_turtle.csv": (218, 255),
    "dart_snp_two_row_turtle.csv": (250, 128),
    "flapjack_barley_genotypes.txt": (48, 1536),
    "hapmap_one_letter_maize.hmp.txt": (10, 100),
    "hapmap_two_letter_maize.hmp.txt": (281, 282),
    "kasp_intertek_grid_cassava.csv": (17, 5),
    "kasp_klustercaller_wheat.txt": (1083, 23),
    "plink_dummy.bed": (50, 1000),
    "plink_maize.bed": (10, 15),
    "t3_illumina_ab_barley.txt": (2417, 9),
    "vcf_t3_wheat_download.vcf": (96, 346),
    "vcf_wheat_beagle_imputed.vcf": (226, 281),
}


@pytest.mark.parametrize("name", REAL)
def test_real_files_have_their_shapes(shared, name):
    got = read_genotypes(shared / "data/formats" / name)
    assert got.dosage.shape == REAL[name]
    assert (np.nanmin(got.dosage), np.nanmax(got.dosage)) == (0, 2)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("plink_dummy.bed", "plink_dummy.raw"),
        ("plink_maize.bed", "hapmap_one_letter_maize.hmp.txt"),
        ("hapmap_two_letter_maize.hmp.txt", "hapmap_one_letter_maize.hmp.txt"),
        ("vcf_wheat_gbs_tassel.vcf", "../nc_srw_dh/genotypes.csv.gz"),
    ],
)
def test_real_files_of_the_same_lines_agree(shared, first, second):
    one = read_genotypes(shared / "data/formats" / first)
    two = read_genotypes(shared / "data/formats" / second, one.markers)
    frames = [pd.DataFrame(g.dosage, g.lines, g.markers.index) for g in (one, two)]
    left, right = frames[0].align(frames[1], join="inner")
    assert left.size >= 100
    assert_array_equal(left, right)


@pytest.mark.parametrize(
    ("name", "doses"),
    [
        ("flapjack_barley_genotypes.txt", {"AA": 0, "AB": 1, "BB": 2}),
        ("t3_illumina_ab_barley.txt", {"AA": 0, "AB": 1, "BB": 2}),
        ("kasp_klustercaller_wheat.txt", {"X:X": 0, "X:Y": 1, "Y:X": 1, "Y:Y": 2}),
    ],
)
def test_real_calls_match_a_plain_lookup(shared, name, doses):
    path = shared / "data/formats" / name
    expected = pd.read_csv(path, sep="\t", index_col=0).to_numpy()
    expected = np.vectorize(lambda call: doses.get(call, np.nan), [float])(expected)
    assert_array_equal(read_genotypes(path).dosage, expected.T if "t3" in name else expected)
