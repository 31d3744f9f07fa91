"""The flags by which `receive` and `eval` say which frames are wanted."""

from collections.abc import Mapping
from typing import Annotated, Any

import typer

from edgesift.cli.options import split_names
from edgesift.errors import EdgesiftError

Want = Annotated[list[str] | None, typer.Option(metavar="A,B", help="The classes wanted.")]
Except = Annotated[
    list[str] | None,
    typer.Option(
        "--except",
        metavar="A,B",
        help="Want all other classes. These still come when they might be something else: see --hold-back.",
    ),
]
Recall = Annotated[float | None, typer.Option(help="The share of the wanted frames to get; by default 0.95.")]
Pooled = Annotated[
    bool, typer.Option("--pooled", help="Keep the recall of the classes together, not of each.")
]
HoldBack = Annotated[
    list[str] | None,
    typer.Option(metavar="A,B", help="Keep out whatever might be these classes, even if it is wanted."),
]
HoldBackRecall = Annotated[
    float | None, typer.Option(help="The share of those classes' frames to keep out; by default 0.95.")
]


def rule_fields(flags: Mapping[str, Any]) -> dict[str, Any]:
    """From a command's parameters by name, which include those above."""
    want, excepted, hold_back = flags["want"], flags["excepted"], flags["hold_back"]
    if (want and excepted) or not (want or excepted or hold_back or flags.get("state")):
        raise EdgesiftError("give either --want or --except")
    return {
        "classes": class_names(want),
        "except": class_names(excepted),
        "recall": flags["recall"],
        "pooled": flags["pooled"] or None,
        "hold_back": class_names(hold_back),
        "hold_back_recall": flags["hold_back_recall"],
    }


def class_names(lists: list[str] | None) -> list[str] | None:
    names = [name for text in lists or () for name in split_names(text)]
    if lists and not names:
        raise EdgesiftError("--want, --except and --hold-back need at least one class")
    return names or None
