"""Users' names as the labels of a plot."""


def plain(name: object, most: int = 200) -> str:
    """A name as a label: cut to length, printable, and never read as mathematics."""
    text = "".join(letter if letter.isprintable() else " " for letter in str(name))
    text = text if len(text) <= most else f"{text[: most // 2]}…{text[most // 2 + 1 - most :]}"
    return text.replace("$", r"\$")


def inches(text: str, size: float = 9) -> float:
    """About how wide text is, in the widest of the usual fonts."""
    narrow = sum(letter in " fijlrtI.,:;'()-|" for letter in text)
    wide = sum(letter in "mwMW%…" or letter > "\u2e7f" for letter in text)
    ems = 0.36 * narrow + wide + 0.64 * (len(text) - narrow - wide)
    return (ems + 0.06 * sum(map(str.isupper, text))) * size / 72


def fitted(name: object, width: float, size: float = 9) -> str:
    """A name as a `plain` label of at most this `width` in inches."""
    most = min(200, len(str(name)))
    while most > 4 and inches(plain(name, most), size) > width:
        most -= 1
    return plain(name, most)
