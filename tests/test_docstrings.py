"""The examples in docstrings run."""

import doctest
from importlib import import_module

import pytest

from tests.test_layout import MODULES

WITH_EXAMPLES = [name for name, file in MODULES.items() if ">>> " in file.read_text("utf-8")]


@pytest.mark.parametrize("name", WITH_EXAMPLES)
def test_examples_run(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = doctest.testmod(import_module(f"bayesgp.{name}".removesuffix(".__init__")))
    assert result.attempted
    assert not result.failed
