"""Progress bars, shown on a terminal and in notebooks only."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec

type Update = Callable[[float, float], None]


@contextmanager
def progress(label: str, show: bool = True) -> Iterator[Update]:
    """Yield update(done, total) for a bar that vanishes when the work ends."""
    show = show and ("ipykernel" in sys.modules or bool(sys.stderr and sys.stderr.isatty()))
    if show:
        from rich.console import Console

        console = Console(stderr=True)
        show = bool(find_spec("ipywidgets")) if console.is_jupyter else console.is_terminal
    if not show:
        yield lambda done, total: None
        return
    from rich.progress import Progress

    with Progress(console=console, transient=True, refresh_per_second=4) as bar:
        task = bar.add_task(label, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)


def tracked[T](label: str, items: Iterable[T], total: int, show: bool = True) -> Iterator[T]:
    """The items, under a bar that counts them."""
    with progress(label, show) as update:
        for done, item in enumerate(items, 1):
            update(done, total)
            yield item
