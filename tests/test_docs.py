"""The manual's examples, run as a reader would run them.

Each page has an empty folder with a link to `data/`. Its `python` blocks are run, and so are the
`$ bayesgp` lines of its `console` blocks, all in order. The `bayesgp` lines of `bash` blocks name
the reader's own files or long jobs, so they are only parsed.
"""

import re
import shlex
from pathlib import Path

import pytest

import bayesgp as bgp
from bayesgp.cli.app import COMMANDS, build, run

ROOT = Path(__file__).parents[1]
PAGES = [*ROOT.glob("README.md"), *sorted(ROOT.glob("docs/**/*.md")), *ROOT.glob("*/README.md")]
PAGES = [page for page in PAGES if not page.parent.name.startswith(".")]
BLOCK = re.compile(r"^( *)```(\w*)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def blocks(page):
    """Each block's language, and its code, padded to keep the page's line numbers."""
    text = page.read_text(encoding="utf-8")
    for block in BLOCK.finditer(text):
        code = re.sub(f"(?m)^{block[1]}", "", block[3])
        yield block[2], "\n" * text.count("\n", 0, block.start(3)) + code


def commands(code, prompt):
    lines = re.findall(rf"(?m)^{prompt}(?:\S*/)?bayesgp (.*)$", code.replace("\\\n", " "))
    return [shlex.split(line, comments=True) for line in lines]


@each_page
@pytest.mark.slow
def test_examples_run(page, tmp_path, monkeypatch):
    (tmp_path / "data").symlink_to(ROOT / "data", target_is_directory=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    names = {"__name__": "example"}
    for language, code in blocks(page):
        if language == "python":
            exec(compile(code, page, "exec"), names)
        for argv in commands(code, r"\$ ") if language == "console" else ():
            assert run(argv) == 0, shlex.join(argv)
        for argv in commands(code, "") if language == "bash" else ():
            wanted = [argv[0]] if argv[0] in COMMANDS else list(COMMANDS)
            build(wanted).parse_args(argv, exit_on_error=False, print_error=False)


@each_page
def test_links_lead_somewhere(page):
    def prose(file):
        return BLOCK.sub("", file.read_text(encoding="utf-8"))

    for path, anchor in re.findall(r"\]\((?!\w+:)([^)#\s]*)#?([^)\s]*)\)", prose(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)$", prose(target))
            slugs = [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]
            assert anchor in slugs, f"{path}#{anchor}"


def test_the_reference_has_every_command_function_and_term():
    index, python = (
        (ROOT / "docs/reference" / name).read_text(encoding="utf-8")
        for name in ("index.md", "python.md")
    )
    assert [name for name in COMMANDS if f"| `{name}` |" not in index] == []
    public = [getattr(bgp, name) for name in bgp.__all__] + list(bgp.terms.by_keyword().values())
    documented = re.findall(r"(?m)^::: (\S+)$", python)
    assert {f"{own.__module__}.{own.__name__}" for own in public} <= set(documented)


def test_every_option_in_the_text_exists():
    option = r"(?<![\w-])--[a-z][a-z-]*[a-z]\b(?!-)"
    known = {"--help", *re.findall(option, build(list(COMMANDS)).generate_docs())}
    scripts = ("benchmarks.md", "validation.md")  # these give the options of benchmarks/
    for page in (page for page in PAGES if page.name not in scripts):
        prose = BLOCK.sub("", page.read_text(encoding="utf-8"))
        assert set(re.findall(option, prose)) <= known, page.name
