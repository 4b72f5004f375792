"""Reports in a real browser, opened from the disk with nothing beside them."""

import re
import shutil

import numpy as np
import pandas as pd
import pytest

from bayesgp.report.line_table import line_table
from bayesgp.report.page import Page, Table
from bayesgp.report.render import report
from tests.cases import slow_but
from tests.report.browser import DESK, PAPER, PHONE, PROGRAM, Browser
from tests.report.names import KINDS, TRAIT

pytestmark = pytest.mark.skipif(not PROGRAM, reason="this needs Chromium or Chrome, and a shell")
SEARCH = "document.querySelector('.browse input')"


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    browser = Browser(tmp_path_factory.mktemp("profile"))
    yield browser
    browser.close()


def visible(browser):
    """The rows that the first long table shows."""
    rows = browser.value(
        "[...document.querySelector('.browse').querySelectorAll('tr')]"
        ".filter(row => row.checkVisibility())"
        ".map(row => [...row.cells].map(c => c.textContent.trim()))"
    )
    return pd.DataFrame(rows[1:], columns=rows[0])


def heading(name):
    return f"[...document.querySelectorAll('.browse th')].find(th => th.textContent == '{name}')"


def written(tmp_path, *blocks):
    page = Page("A page", {}, sections={"Lines": list(blocks)})
    text = report(page, run={"kind": "fit", "versions": {}}, settings={})
    (tmp_path / "report.html").write_text(text, "utf-8")
    return tmp_path / "report.html"


def test_a_report_needs_nothing_beside_it(browser, saved, tmp_path):
    shutil.copy(saved("fit") / "report.html", tmp_path)
    browser.open(tmp_path / "report.html")
    assert browser.value("document.querySelector('h1').innerText") == f"{TRAIT}: ABDxABD model"
    asked = [sent["request"]["url"] for sent in browser.reported("Network.requestWillBeSent")]
    assert all(address.startswith("data:") for address in asked[1:])
    assert browser.reported("Runtime.exceptionThrown") == browser.reported("Log.entryAdded") == []
    links = "[...document.querySelectorAll('nav a')].map(a => !!document.querySelector(a.hash))"
    assert set(browser.value(links)) == {True}


@pytest.mark.parametrize("width", [DESK, PHONE])
@pytest.mark.parametrize(("kind", "file"), [("fit", "lines"), ("select", "selection")])
def test_the_last_line_is_found_by_its_name(browser, saved, kind, file, width):
    table = pd.read_csv(saved(kind) / f"{file}.csv")
    table = table[table["term"] == "performance"] if "term" in table else table
    last = table.loc[table["rank"].idxmax()]
    browser.open(saved(kind) / "report.html", width)
    assert last["line"] not in visible(browser)["line"].tolist()
    browser.type(SEARCH, last["line"].lower())
    ((_, row),) = visible(browser).iterrows()
    assert row["line"] == last["line"]
    numbers = row[["rank", "records", "trials", "deviation", "trait_scale"]].astype(float).tolist()
    expected = last[["rank", "records", "trials", "mean", "trait_scale"]].tolist()
    assert numbers == pytest.approx(expected, abs=0.006)
    browser.type(SEARCH, "<img src=x>")
    assert visible(browser).empty
    assert "Nothing in this table matches “<img src=x>”" in browser.value("document.body.innerText")


def test_a_parents_crosses_are_found(browser, saved, results):
    table = results("crosses").table
    parent = table["parent2"].iloc[-1]
    browser.open(saved("crosses") / "report.html")
    browser.type(SEARCH, parent)
    own = table[(table["parent1"] == parent) | (table["parent2"] == parent)]
    assert visible(browser)["rank"].astype(int).tolist() == own["rank"].tolist()


def test_fifteen_thousand_lines_are_searched_sorted_and_paged(browser, tmp_path):
    rng = np.random.default_rng(1)
    mean = rng.normal(0, 900, 15_000).round()
    table = pd.DataFrame({"line": [f"KS-{k}" for k in range(len(mean))], "mean": mean})
    table = table.assign(lower=mean - 400, upper=mean + 400, rank=np.argsort(np.argsort(-mean)) + 1)
    table["score"] = np.where(rng.random(len(mean)) < 0.5, np.nan, rng.permutation(len(mean)))
    browser.open(written(tmp_path, line_table(table, "", "")))
    table = table.sort_values("rank")

    def shows(expected):
        assert visible(browser)["line"].tolist() == list(expected)[:20]

    shows(table["line"])
    browser.click("document.querySelector('.next')")
    shows(table["line"][20:])
    for column, name in (("mean", "deviation"), ("score", "score")):
        for ascending in (False, True):
            browser.click(heading(name))
            shows(table.sort_values(column, ascending=ascending, kind="stable")["line"])
    browser.click(heading("line"))
    shows(table.sort_index()["line"])
    browser.type(SEARCH, "ks 1499, KS_14998")
    shows(["KS-1499", "KS-14998", *(f"KS-1499{k}" for k in "012345679")])


def test_without_its_script_a_page_shows_every_line(browser, saved, results):
    browser.open(saved("fit") / "report.html", scripts=False)
    assert sorted(visible(browser)["line"]) == sorted(results("fit").line_names)


@pytest.mark.parametrize("kind", slow_but(KINDS, "fit", "select", "cv"))
def test_no_text_is_lost_on_a_desk_a_phone_or_paper(browser, saved, kind):
    browser.open(saved(kind) / "report.html")
    for width in (DESK, PHONE, PAPER):
        browser.resize(width)
        assert browser.faults() == [], width


def test_a_very_wide_table_that_is_searched_is_stacked_everywhere(browser, tmp_path):
    table = pd.DataFrame({f"trait_{k}</style>'": [204_000.0 + k] for k in range(30)})
    browser.open(written(tmp_path, Table(table.assign(line="a").iloc[:, ::-1], find="Find")))
    label = "getComputedStyle(document.querySelector('.browse td:last-child'), '::before').content"
    for width in (DESK, PHONE, PAPER):
        browser.resize(width)
        assert browser.faults() == []
        assert browser.value(label) == '"trait_0</style>\'"'


def test_a_very_wide_table_prints_whole_and_lost_text_would_be_noticed(browser, tmp_path):
    table = pd.DataFrame({f"column_{k}": [204_000.0 + k] for k in range(30)})
    table.insert(0, "line", "KS12-34")
    browser.open(written(tmp_path, Table(table)), PAPER)
    assert browser.faults() == []
    assert len(re.findall(r"204,0\d\d", browser.value("document.body.innerText"))) == 30
    assert browser.pdf().startswith(b"%PDF")
    browser.resize(PAPER)
    browser.value("document.querySelector('table').style.fontSize = '30px'")
    assert any(fault.startswith("cut off: 204,0") for fault in browser.faults())
