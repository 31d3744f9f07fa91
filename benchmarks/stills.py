"""From JPEG bytes to a model's input, beside libjpeg-turbo's scaled decode alone, in CPU time.

python -m benchmarks.stills PICTURE [SIDE ...]

The picture should have 1920×1080 pixels or more. It needs simplejpeg, which decodes twice: at the smallest of
its sixteen scales that covers the input, and at the scale that edgesift takes.
"""

import argparse
import io
import time
from functools import partial

import simplejpeg
from PIL import Image

from edgesift.cli.output import print_table
from edgesift.images import preprocess
from edgesift.images.decode.pixels import draft
from edgesift.preprocessing import Preprocessing
from edgesift.runtime.profiling.benchmark import race


def jpeg(picture, **options):
    file = io.BytesIO()
    picture.save(file, "JPEG", **options)
    return file.getvalue()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("picture")
    parser.add_argument("sides", type=int, nargs="*", default=[256, 128])
    options = parser.parse_args()
    picture, rows = Image.open(options.picture).convert("RGB"), []
    small, large = picture.crop((800, 300, 1440, 780)), picture.resize((2048, 1536))
    for data in jpeg(small, quality=75), jpeg(large, quality=60, subsampling="4:2:2"):
        for side in options.sides:
            settings, opened = Preprocessing(side, side), Image.open(io.BytesIO(data))
            name = f"{opened.width}×{opened.height}, {len(data) / 1000:.0f} kB"
            draft(opened, settings)
            calls = {
                "ours": partial(preprocess, settings=settings),
                "own scale": partial(simplejpeg.decode_jpeg, min_width=side, min_height=side),
                "our scale": partial(
                    simplejpeg.decode_jpeg, min_width=opened.width, min_height=opened.height
                ),
            }
            ours, *theirs = race(
                {key: (call, [data]) for key, call in calls.items()}, 0.5, time.process_time
            ).values()
            rows.append(
                (
                    name,
                    str(side),
                    f"{ours:,.0f}",
                    *(f"{each:,.0f} ({ours / each - 1:+.0%})" for each in theirs),
                )
            )
    print_table(("JPEG", "input", "edgesift µs", "decode at its scale", "at ours"), rows)


if __name__ == "__main__":
    main()
