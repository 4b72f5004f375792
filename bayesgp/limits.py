"""The largest inputs that are taken, and the check that a job fits in memory."""

from bayesgp.errors import InputError

MAX_LINES = 200_000
MAX_MARKERS = 5_000_000

_SMALL = 2**27  # not worth asking the system about


def require_size(lines: int = 0, markers: int = 0) -> None:
    """Refuse more lines or markers than the stated limits."""
    for kind, count, limit in (("lines", lines, MAX_LINES), ("markers", markers, MAX_MARKERS)):
        if count > limit:
            raise InputError(
                f"The genotypes have {count:,} {kind} or more, and the limit is {limit:,}. "
                f"Give a file with fewer {kind}."
            )


def available_memory() -> int:
    """The bytes that this process can still take, within its control groups and rlimits."""
    import proclimits
    import psutil

    free = [psutil.virtual_memory().available]
    if budget := proclimits.get_memory_budget():
        free.append(budget.available)
    if psutil.LINUX:
        process = psutil.Process()
        used = process.memory_info()
        for kind, taken in ((psutil.RLIMIT_AS, used.vms), (psutil.RLIMIT_DATA, used.data)):
            if (limit := process.rlimit(kind)[0]) != psutil.RLIM_INFINITY:
                free.append(max(limit - taken, 0))
    return min(free)


def require_memory(
    n_bytes: float,
    what: str,
    way_out: str = "Use fewer lines or markers, or a machine with more memory.",
) -> None:
    """Refuse a job that needs `n_bytes` of memory if fewer are free.

    `what` starts the message, and `way_out` ends it.
    """
    if n_bytes > _SMALL and n_bytes > (free := available_memory()):
        raise InputError(
            f"{what[:1].upper()}{what[1:]} needs about {n_bytes / 2**30:,.1f} GiB of memory, "
            f"and {free / 2**30:,.1f} GiB is free. {way_out}"
        )
