"""The errors that a user is meant to read, and the notes that go with a result."""

from collections.abc import Iterable
from dataclasses import dataclass
from difflib import get_close_matches


class InputError(ValueError):
    """Input that is refused. The message names the cause and the way out."""


class ConvergenceError(RuntimeError):
    """A solver that did not converge, and so has no result to give."""


@dataclass(frozen=True)
class Note:
    """Something that was set aside, matched or assumed: a sentence, and all it applies to."""

    topic: str
    message: str
    items: tuple[str, ...] = ()

    def __str__(self) -> str:
        return f"{self.message}: {some(self.items)}" if self.items else self.message


def some(names: Iterable[object], most: int = 5) -> str:
    """The first of the `names`, at `most` so many, and how many more there are."""
    listed = [str(name) for name in names]
    rest = f" and {len(listed) - most:,} more" if len(listed) > most else ""
    return ", ".join(listed[:most]) + rest


def unknown(kind: str, name: object, choices: Iterable[object]) -> InputError:
    """The error for a `name` of some `kind`, such as "trait", that is not among the `choices`."""
    known = [str(choice) for choice in choices]
    folded = {choice.casefold(): choice for choice in known}
    near = get_close_matches(str(name).casefold(), folded, n=1)
    hint = f" Did you mean {folded[near[0]]!r}?" if near else ""
    return InputError(f"Unknown {kind} {name!r}.{hint} Choose from: {some(known, 12) or 'none'}.")
