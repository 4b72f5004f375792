"""Every command under Ctrl-C, a kill and a disk that takes no more. Linux and macOS only.

    python benchmarks/stress.py [--size paper] [--features fit cv] [--seed N]

Each command first runs to its end. It is then run again into the same folder, and stopped at a
random moment. The earlier result, or a whole new one, must be there, and no process may be left.
"""

import argparse
import os
import resource
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import chdir, suppress
from pathlib import Path

import numpy as np
import psutil
from breadth import FEATURES, SIZES, prepare
from peers import BAYESGP, time_command

from bayesgp.folders import read_run


def survivors(session: int) -> int:
    count = 0
    for process in psutil.process_iter():
        with suppress(OSError, psutil.Error):
            count += os.getsid(process.pid) == session and process.status() != psutil.STATUS_ZOMBIE
    return count


def is_whole(folder: str) -> bool:
    sizes = read_run(folder)["files"]
    return all(Path(folder, name).stat().st_size == size for name, size in sizes.items())


def stop(command: list[str], after: float, ctrl_c: bool) -> tuple[float, bool]:
    """The seconds until every process has gone, and whether the command ended cleanly."""
    with tempfile.TemporaryFile("w+") as errors:
        process = subprocess.Popen(
            command,
            stdout=subprocess.DEVNULL,
            stderr=errors,
            start_new_session=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        time.sleep(after)
        start = time.perf_counter()
        if ctrl_c:
            os.killpg(process.pid, signal.SIGINT)  # a terminal signals the whole group
        else:
            process.kill()
        status = process.wait()
        while survivors(process.pid) and time.perf_counter() < start + 10:
            time.sleep(0.02)
        errors.seek(0)
        clean = not ctrl_c or (status in (0, 130) and "Traceback" not in errors.read())
    return time.perf_counter() - start, clean and not survivors(process.pid)


def without_room(command: list[str]) -> bool:
    """Whether a command that may write no file over 1,000 bytes says so in one line."""
    done = subprocess.run(
        command,
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000)),
    )
    return done.returncode in (1, 2) and len(done.stderr.strip().splitlines()) == 1


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", choices=SIZES, default="paper")
    parser.add_argument("--features", nargs="+", choices=FEATURES, default=list(FEATURES))
    parser.add_argument("--seed", type=int, default=5)
    options = parser.parse_args()
    rng, failed = np.random.default_rng(options.seed), False
    print("| Feature | Ctrl-C, s | Kill, s | Failures |\n|---|--:|--:|---|")
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        prepare(options.size, options.features, options.seed)
        for name in dict.fromkeys(["fit", *options.features]):
            command = [*BAYESGP, *FEATURES[name].words(options.size), "--out", name]
            whole, seconds, checks = time_command(command).seconds, [], {}
            for trouble in ("Ctrl-C", "kill", "no room"):
                for cell in Path(name).glob("cells/*/run.json"):
                    cell.unlink()  # else a study would have nothing left to do
                if trouble == "no room":
                    clean = without_room(command)
                else:
                    took, clean = stop(command, rng.uniform(0.3, 0.8) * whole, trouble == "Ctrl-C")
                    seconds.append(took)
                checks[trouble] = clean and is_whole(name)
            failures = [trouble for trouble, passed in checks.items() if not passed]
            failed |= bool(failures)
            print(f"| {name} | {seconds[0]:.2f} | {seconds[1]:.2f} | {', '.join(failures)} |")
    sys.exit(failed)


if __name__ == "__main__":
    main()
