"""Numbers and notes as the page writes them."""

import re

# From the root of a POSIX or Windows path to the text's last separator, since folder names may hold spaces.
_FOLDERS = re.compile(r"""(?<![^\s"'=(\[,;])(?:file:|[A-Za-z]:)?[\\/](?=\S).*[\\/]""")


def percent(share: float) -> str:
    """Never 0% or 100% by rounding alone."""
    if share in (0, 1):
        return f"{share:.0%}"
    if share < 0.01:
        return "<0.01%" if share < 0.0001 else f"{share:.2%}"
    return ">99.9%" if share > 0.999 else f"{share:.1%}"


def duration(microseconds: float) -> str:
    if microseconds < 0.1:
        return "<0.1\N{NO-BREAK SPACE}µs"
    if microseconds >= 1000:
        return f"{microseconds / 1000:,.2f}\N{NO-BREAK SPACE}ms"
    return f"{microseconds:.{0 if microseconds >= 100 else 1}f}\N{NO-BREAK SPACE}µs"


def counted(count: int, one: str, many: str = "") -> str:
    return f"{count:,} {one if count == 1 else many or one + 's'}"


def without_folders(note: object) -> str:
    """A note in which each absolute path is cut down to its last name, since pages get passed around."""
    return _FOLDERS.sub("…/", str(note))
