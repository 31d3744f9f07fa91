"""edgesift demo"""

import asyncio
import io
import tempfile
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from edgesift.cli.output import print_table, tell
from edgesift.files import check_writable

if TYPE_CHECKING:
    from edgesift.images import LabelledImages
    from edgesift.runtime import Classifier

SAMPLE = Path(__file__).parents[2] / "sample"
# Fashion-MNIST's files number their classes.
_WANTED, _WANTED_NAME = "7", "sneakers"


def command(
    minutes: Annotated[float, typer.Option(help="The time for training.")] = 1.5,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="MODEL", help="Keep the model.")
    ] = None,
) -> None:
    """Go the whole way on a bundled sample of Fashion-MNIST: train, compile, serve and filter."""
    started = time.monotonic()
    from edgesift.learn import train
    from edgesift.runtime import latency_us, load

    with tempfile.TemporaryDirectory(prefix="edgesift-demo-") as folder:
        path = output or Path(folder, "fashion.sift")
        check_writable(path)
        tell("training on a sample of Fashion-MNIST (Zalando SE, MIT licence)")
        trained = train(SAMPLE, path, minutes=minutes, started=started)
        classifier, test = load(path), trained.splits.test
        pixels = test.pixels(slice(None))
        print(f"{len(test):,} test images, compiled for {classifier.target}:\n")
        print_table(
            ("speed", "accuracy", "µs an image"),
            [
                (speed, f"{score.test:.1%}", f"{latency_us(classifier, pixels, speed, seconds=0.2):.1f}")
                for speed, score in trained.scores.items()
            ],
        )
        asyncio.run(_filter_frames(classifier, test, Path(folder, "gateway")))


async def _filter_frames(classifier: "Classifier", test: "LabelledImages", state: Path) -> None:
    from PIL import Image

    from edgesift.gateway import Client, serving

    sent_bytes, received_bytes, wanted, received = 0, 0, set(), set()
    async with (
        serving(classifier, "localhost:0", state) as gateway,
        Client(gateway.url, gateway.token) as client,
    ):
        recall = (await client.subscribe(_WANTED_NAME, [_WANTED])).recall
        print(f"\nA gateway listens on {gateway.url}. A subscriber wants {recall:.0%} of the {_WANTED_NAME}.")
        for pixels, label in zip(test.pixels(slice(None)), test.labels, strict=True):
            frame = io.BytesIO()
            Image.fromarray(pixels[..., 0]).save(frame, "PNG")
            receipt = await client.send(frame.getvalue(), "demo camera")
            sent_bytes += frame.tell()
            if test.classes[label] == _WANTED:
                wanted.add(receipt.id)
        while deliveries := await client.frames(_WANTED_NAME):
            for delivery in deliveries:
                received_bytes += len(await client.fetch(delivery.id))
                received.add(delivery.id)
            await client.acknowledge(_WANTED_NAME, [delivery.id for delivery in deliveries])
    print(f"{len(test):,} frames sent, {len(wanted)} of them {_WANTED_NAME}; {len(received)} forwarded")
    print(f"recall: {len(wanted & received) / len(wanted):.1%}")
    print(f"bytes saved: {1 - received_bytes / sent_bytes:.1%} ({sent_bytes:,} in, {received_bytes:,} out)")
