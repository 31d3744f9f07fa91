"""edgesift search"""

import time
from pathlib import Path
from typing import Annotated

import typer

from edgesift.cli.options import (
    AsJson,
    DataPath,
    Minutes,
    OnCpu,
    OutputModel,
    RegionOption,
    Seed,
    Unlabelled,
    region_changes,
)
from edgesift.cli.output import printable
from edgesift.cli.rule import Except, Recall, Want, class_names
from edgesift.cli.training.summary import print_trained, resumable


def command(
    data: DataPath,
    output: OutputModel,
    accuracy: Annotated[
        float | None, typer.Option(metavar="A", help="Find the quickest model this accurate, such as 0.9.")
    ] = None,
    latency_us: Annotated[
        float | None, typer.Option(metavar="T", help="Find the most accurate model of this mean time.")
    ] = None,
    want: Want = None,
    excepted: Except = None,
    recall: Recall = None,
    forward_at_most: Annotated[
        float | None,
        typer.Option(metavar="S", help="Find the quickest model that forwards this share of the unwanted."),
    ] = None,
    unlabelled: Unlabelled = None,
    minutes: Minutes = None,
    profile: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Go by another device's times, from bench --profile.")
    ] = None,
    grow: Annotated[
        bool, typer.Option("--grow", help="Also try grow-and-prune, which a US patent is listed as covering.")
    ] = False,
    changes: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="Set the student, its head or its teacher."),
    ] = None,
    region: RegionOption = None,
    seed: Seed = 0,
    cpu: OnCpu = False,
    as_json: AsJson = False,
) -> None:
    """Try networks, sizes, pruning, exits and cascades, and save the best model for a goal."""
    started = time.monotonic()
    from edgesift.learn import lead_or_help, search

    def work() -> None:
        with resumable():
            found = search(
                data,
                output,
                accuracy=accuracy,
                latency_us=latency_us,
                want=class_names(want) or (),
                excepted=class_names(excepted) or (),
                recall=recall,
                forward_at_most=forward_at_most,
                unlabelled=unlabelled,
                minutes=minutes,
                profile=profile,
                grow=grow,
                changes=[*(changes or []), *region_changes(region)],
                seed=seed,
                cpu=cpu,
                started=started,
            )
        tried = [
            {"name": each.name, "validation": each.accuracy, "latency_us": each.microseconds}
            for each in found.tried
        ]
        more = {"met": found.met, "latency_us": found.winner.microseconds, "plot": str(found.plot)}
        print_trained(found.trained, output, as_json, **more, tried=tried)
        if not as_json:
            print(f"\n{found.verdict}\n{printable(str(found.plot))} shows all that was tried")

    lead_or_help(work, cpu)
