"""The report in a real browser, opened from the disk with nothing beside it."""

import html
import json
import os
import re
import shutil
import subprocess

import pytest

from tests.report.names import TRAIT

BROWSER = next(
    filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), ""
)
FLAGS = (
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
    *["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0),
)
# A report runs no script, so a page around it does the measuring, at a desk's width and a phone's.
PROBE = """<!doctype html><meta charset="utf-8">
<iframe src="report.html" width="1200"></iframe><iframe src="report.html" width="380"></iframe>
<output></output><script>
onload = () => document.querySelector("output").textContent = JSON.stringify(
  [...document.querySelectorAll("iframe")].map(({contentDocument: page, contentWindow: view}) => ({
    title: page.querySelector("h1").innerText,
    topics: [...page.querySelectorAll(".findings dt")].map(topic => topic.innerText),
    images: [...page.images].map(image => image.naturalWidth > 0 && image.height > 30),
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    styled: view.getComputedStyle(page.querySelector(".findings")).display,
    requests: view.performance.getEntriesByType("resource").length,
    lost: [...page.querySelectorAll("nav a")].filter(link => !page.querySelector(link.hash)).length,
  })));
</script>"""


@pytest.mark.skipif(not BROWSER, reason="neither Chromium nor Chrome is on the PATH")
def test_the_report_of_a_fit_renders_offline(saved, tmp_path):
    shutil.copy(saved("fit") / "report.html", tmp_path)
    (tmp_path / "probe.html").write_text(PROBE)
    own = (
        f"--user-data-dir={tmp_path / 'profile'}",
        "--allow-file-access-from-files",
        "--dump-dom",
    )
    command = [BROWSER, *FLAGS, *own, (tmp_path / "probe.html").as_uri()]
    page = subprocess.run(command, capture_output=True, check=True, timeout=300).stdout.decode()
    frames = json.loads(html.unescape(re.search("<output>(.*)</output>", page)[1]))
    assert len(frames) == 2
    for frame in frames:
        assert frame["title"] == f"{TRAIT}: ABDxABD model"
        assert frame["topics"][:4] == ["Heritability", "Subgenomes", "Epistasis", "Not identified"]
        assert frame["images"] == [True] * 7
        assert frame["styled"] == "grid"
        assert frame["overflow"] == frame["requests"] == frame["lost"] == 0
