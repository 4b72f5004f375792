"""Set up `.venv` in this checkout, then run something in it. Needs only Python and pip.

python3 run.py demo          any bayesgp command
python3 run.py test          the tests; further arguments go to pytest
python3 run.py slow          the longer statistical tests, the manual's examples and the notebooks
python3 run.py check         ruff and mypy
python3 run.py docs          build the manual's site; `docs serve` serves it, with its search
"""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).absolute().parent
TOOLS = ROOT / ".tools"
PYTHON = ROOT / ".venv" / ("Scripts/python.exe" if os.name == "nt" else "bin/python")


def call(*command: object, **options) -> None:
    if status := subprocess.run([str(word) for word in command], **options).returncode:
        sys.exit(status)


def set_up(extras: str) -> None:
    """uv finds or fetches the Python of `.python-version`, whichever one is running this."""
    if not (TOOLS / "uv").is_dir():
        call(sys.executable, "-m", "pip", "install", "--quiet", "--target", TOOLS, "uv")
    uv = [sys.executable, "-m", "uv", "--quiet"]
    where = {"cwd": ROOT, "env": {**os.environ, "PYTHONPATH": str(TOOLS)}}
    if not PYTHON.exists():
        print("Setting up .venv; this takes a minute, once.", file=sys.stderr)
        call(*uv, "venv", ".venv", **where)
    wanted = ["--constraint", "constraints.txt", "--editable", f".{extras}"]
    call(*uv, "pip", "install", "--python", PYTHON, *wanted, **where)


def main(task: str = "--help", *rest: str) -> None:
    set_up({"test": "[dev]", "slow": "[dev]", "check": "[dev]", "docs": "[docs]"}.get(task, ""))
    if task in ("test", "slow"):
        alone = {**os.environ, "OPENBLAS_NUM_THREADS": "1"}
        chosen = ["-m", "slow" if task == "slow" else "not slow"]
        cores = ["--numprocesses", "auto", "--dist", "worksteal"]
        call(PYTHON, "-m", "pytest", *chosen, *cores, *rest, cwd=ROOT, env=alone)
    elif task == "check":
        for tool in (["ruff", "check"], ["ruff", "format", "--check"], ["mypy"]):
            call(PYTHON, "-m", *tool, cwd=ROOT)
    elif task == "docs":
        call(PYTHON, "-m", "mkdocs", *(rest or ["build", "--strict"]), cwd=ROOT)
    else:
        call(PYTHON, "-m", "bayesgp", task, *rest)


if __name__ == "__main__":
    main(*sys.argv[1:])
