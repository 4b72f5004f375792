"""Imports run one way, as docs/code-map.md draws them."""

import ast
from pathlib import Path

import bayesgp

ROWS = [
    {"errors", "folders", "limits", "cores", "progress", "__version__", "__init__"},
    {"io"},
    {"data"},
    {"model"},
    {"inference"},
    {"api", "multitrait", "simulation"},
    {"assess"},
    {"breeding"},
    {"report", "plots"},
    {"cli", "__main__"},
]
ROW = {name: row for row, names in enumerate(ROWS) for name in names}


def test_no_module_imports_from_below():
    home, wrong = Path(bayesgp.__file__).parent, []
    for file in home.rglob("*.py"):
        own = ROW[file.relative_to(home).with_suffix("").parts[0]]
        for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("bayesgp"):
                targets = node.module.split(".")[1:2] or [name.name for name in node.names]
                wrong += [(file.name, name) for name in targets if ROW[name] > own]
    assert not wrong
