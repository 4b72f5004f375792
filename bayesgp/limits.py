"""The largest inputs that are taken, and the check that a job fits in memory."""

from contextlib import suppress
from pathlib import Path

from bayesgp.errors import InputError

MAX_LINES = 200_000
MAX_MARKERS = 5_000_000

_SMALL = 2**27  # not worth asking the system about
_CGROUP = Path("/sys/fs/cgroup")


def require_size(lines: int = 0, markers: int = 0) -> None:
    """Refuse more lines or markers than the stated limits."""
    for kind, count, limit in (("lines", lines, MAX_LINES), ("markers", markers, MAX_MARKERS)):
        if count > limit:
            raise InputError(
                f"The genotypes have {count:,} {kind} or more, and the limit is {limit:,}. "
                f"Give a file with fewer {kind}."
            )


def available_memory() -> int:
    """The bytes that this process can still take, within its container's limit if it has one."""
    import psutil

    free = psutil.virtual_memory().available
    with suppress(OSError, ValueError):  # no control group, or one whose limit is "max"
        limit = int((_CGROUP / "memory.max").read_text())
        free = min(free, limit - psutil.Process().memory_info().rss)
    return free


def require_memory(
    n_bytes: float,
    what: str,
    way_out: str = "Use fewer lines or markers, or a machine with more memory.",
) -> None:
    """Refuse a job that needs more memory than is free. `what` starts the sentence."""
    if n_bytes > _SMALL and n_bytes > (free := available_memory()):
        raise InputError(
            f"{what[:1].upper()}{what[1:]} needs about {n_bytes / 2**30:,.1f} GiB of memory, "
            f"and {free / 2**30:,.1f} GiB is free. {way_out}"
        )
