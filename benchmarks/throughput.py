"""Batches on one thread and on two, beside the peers' modes for throughput on two.

python -m benchmarks.throughput
"""

import contextlib
import sys

import edgesift
from benchmarks.networks import NETWORKS
from benchmarks.speed import int8
from benchmarks.untuned import UNTUNED
from edgesift.exchange import baselines
from edgesift.runtime.profiling.benchmark import race
from tests.graphs import random_pixels

IMAGES, THREADS = 256, 2
MODELS = {"ResNet-20": NETWORKS["ResNet-20"]} | {
    name: UNTUNED[name] for name in ("odd widths, 30×30", "mobilenetv2_050, 96×96")
}


def openvino_throughput(network, batches):
    core = baselines.openvino.Core()
    quantized = baselines.quantize_for_openvino(core.read_model(network.SerializeToString()), batches[:8])
    settings = {"PERFORMANCE_HINT": "THROUGHPUT", "INFERENCE_NUM_THREADS": THREADS, "NUM_STREAMS": THREADS}
    queue = baselines.openvino.AsyncInferQueue(core.compile_model(quantized, "CPU", settings), 2 * THREADS)

    def run(batches):
        for batch in batches:
            queue.start_async([batch], share_inputs=True)
        queue.wait_all()

    return run


def onnxruntime_threads(network, batches):
    options = baselines.onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    # Its idle threads would otherwise spin through the next runtime's turn.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = baselines.onnxruntime.InferenceSession(
        baselines.quantize_for_onnxruntime(network, batches[:8]), options
    )
    return lambda batches: [session.run(None, {network.graph.input[0].name: batch}) for batch in batches]


def main():
    print("| network | one thread | two | gain | the best peer on two | ratio |")
    for name, make in MODELS.items():
        model = int8(make())
        pixels = random_pixels(model, IMAGES)
        workloads = {n: (edgesift.load(model, threads=n).run, [pixels]) for n in (1, THREADS)}
        for size in (1, 8, 32):
            network, inputs = baselines.for_baselines(model, pixels, size)
            for peer in (openvino_throughput, onnxruntime_threads):
                with contextlib.redirect_stdout(sys.stderr):
                    workloads[f"{peer.__name__}, batches of {size}"] = (
                        peer(network, list(inputs)),
                        [list(inputs)],
                    )
        times = {key: time / IMAGES for key, time in race(workloads).items()}
        one, two = times.pop(1), times.pop(THREADS)
        best = min(times, key=times.get)
        print(
            f"| {name} | {one:.1f} | {two:.1f} | {one / two:.2f}× | {times[best]:.1f} ({best}) "
            f"| {times[best] / two:.2f}× |"
        )


if __name__ == "__main__":
    main()
