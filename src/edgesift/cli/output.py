"""Results go to standard output; progress and complaints go to standard error."""

import json
import sys


def print_json(value: object) -> None:
    print(json.dumps(value), flush=True)


def tell(message: str) -> None:
    print(printable(message), file=sys.stderr, flush=True)


def complain(message: str) -> None:
    tell(f"edgesift: {message}")


def printable(text: str) -> str:
    """Users' text on one line, with nothing in it that a terminal would obey."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)
