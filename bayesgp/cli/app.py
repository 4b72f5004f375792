"""The `bayesgp` command: its list of subcommands, and how failures reach the user."""

import gc
import io
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from importlib.util import LazyLoader, find_spec, module_from_spec
from typing import Any

from cyclopts import App, CycloptsError, Parameter

from bayesgp import __version__, folders
from bayesgp.errors import ConvergenceError, InputError

# Command → its module in this package, which defines a function of the same name.
COMMANDS = {
    "demo": "demo",
    "fit": "fit",
    "reml": "fit",
    "predict": "fit",
    "simulate": "simulate",
    "qc": "qc",
    "cv": "assess",
    "compare": "assess",
    "examine": "examine",
    "structure": "structure",
    "calibrate": "assess",
    "study": "study",
    "blues": "trials",
    "gwas": "trials",
    "training-set": "training",
    "experiment": "training",
    "select": "decisions",
    "crosses": "decisions",
    "correlations": "correlations",
}


def build(wanted: Sequence[str]) -> App:
    """The application with the wanted commands."""
    app = App(
        name="bayesgp",
        help="Bayesian genomic prediction for allopolyploid crops.",
        version=__version__,
        help_format="plaintext",  # Markdown would add a quarter to the time of --help
        default_parameter=Parameter(negative=()),
    )
    for place, name in enumerate(wanted):
        module = __import__(f"bayesgp.cli.{COMMANDS[name]}", fromlist=["_"])
        app.command(getattr(module, name.replace("-", "_")), name=name, sort_key=place)
    return app


def run(argv: Sequence[str]) -> int:
    """Run one command line and return its exit status."""
    wanted = [argv[0]] if argv and argv[0] in COMMANDS else list(COMMANDS)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a cp1252 console has no → or σ
        sys.stdout.reconfigure(errors="backslashreplace")
    running = folders.command.set(list(argv))
    try:
        if list(argv) == [wanted[0], "--help"]:  # parsing first would add a fifth to its time
            build(wanted).help_print(wanted)
        else:
            app = build(wanted)
            command, given, _ = app.parse_args(list(argv), exit_on_error=False, print_error=False)
            if command.__module__.startswith("bayesgp"):  # and not the help
                _put_off_imports()
            command(*given.args, **given.kwargs)
    except BrokenPipeError:  # whatever was reading the output has had enough
        return 141
    except (CycloptsError, InputError, OSError) as error:
        print(f"bayesgp: {error}", file=sys.stderr)
        return 2
    except (ConvergenceError, MemoryError) as error:
        print(f"bayesgp: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("bayesgp: interrupted.", file=sys.stderr)
        return 130
    finally:
        folders.command.reset(running)
    return 0


def _put_off_imports() -> None:
    """SciPy's `from numpy import *` would load a Fortran parser and test helpers. With this, they
    load only if something uses them."""
    import numpy as np

    for name in ("f2py", "testing"):
        if f"numpy.{name}" not in sys.modules:
            spec: Any = find_spec(f"numpy.{name}")
            spec.loader = LazyLoader(spec.loader)
            sys.modules[spec.name] = vars(np)[name] = module_from_spec(spec)
            spec.loader.exec_module(vars(np)[name])


def _stop_when_interrupted() -> None:
    """Python acts on Ctrl-C only between calls, and one factorisation can take minutes."""
    listening, writing = socket.socketpair()
    writing.setblocking(False)
    signal.set_wakeup_fd(writing.fileno())

    def watch() -> None:
        with writing:
            while listening.recv(1)[0] != signal.SIGINT:
                pass
            time.sleep(2)  # time for the command to clean up and leave by itself
            os._exit(130)

    threading.Thread(target=watch, daemon=True).start()


def _put_off_collection() -> None:
    """The first seconds go to imports, which leave no garbage and would be a fifth slower."""
    gc.disable()
    gc.set_threshold(100_000)
    later = threading.Timer(4, gc.enable)
    later.daemon = True
    later.start()


def main() -> None:
    """The console script. It skips the interpreter's teardown, which would wait for threads."""
    _put_off_collection()
    _stop_when_interrupted()
    status = run(sys.argv[1:])
    with suppress(BrokenPipeError):
        sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)
