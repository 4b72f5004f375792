"""The notebooks run as they are, and can be read without running them."""

import re
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

ROOT = Path(__file__).parents[1]
NOTEBOOKS = sorted(ROOT.glob("notebooks/*.ipynb"))
each_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


def figures(notebook):
    """The number of figures under each cell, once its outputs are known to be clean."""
    counts = []
    for cell in notebook.cells:
        outputs = cell.get("outputs", [])
        for output in outputs:
            words = str({**output, "data": {**output.get("data", {}), "image/png": ""}})
            assert output.output_type != "error", words
            assert not re.search(r"site-packages|Warning", words), words
        counts.append(sum("image/png" in output.get("data", {}) for output in outputs))
    return counts


@each_notebook
def test_is_saved_with_its_outputs(path):
    notebook = nbformat.read(path, 4)
    order = [cell.execution_count for cell in notebook.cells if cell.cell_type == "code"]
    assert order == list(range(1, len(order) + 1))
    assert sum(figures(notebook)) >= 4
    assert "stderr" not in {out.get("name") for c in notebook.cells for out in c.get("outputs", [])}


@each_notebook
@pytest.mark.slow
def test_runs_with_only_the_repository(path, tmp_path):
    (tmp_path / "data").symlink_to(ROOT / "data", target_is_directory=True)
    (tmp_path / "notebooks").mkdir()
    notebook = nbformat.read(path, 4)
    saved = figures(notebook)
    where = {"metadata": {"path": tmp_path / "notebooks"}}
    NotebookClient(notebook, timeout=900, resources=where).execute()
    assert figures(notebook) == saved
