"""edgesift inspect"""

from typing import TYPE_CHECKING, Any

from edgesift.cli.options import AsJson, ModelPath
from edgesift.cli.output import print_json, print_table, printable
from edgesift.preprocessing import WHOLE

if TYPE_CHECKING:
    from edgesift.compiler.passes.schedule import Schedule
    from edgesift.model import Op


def command(model: ModelPath, as_json: AsJson = False) -> None:
    """Show a model's layers, sizes and costs, and the kernels chosen for this CPU."""
    from edgesift.compiler.passes.schedule import Schedule
    from edgesift.compiler.targets import host_target
    from edgesift.model import load_model

    facts = _facts(Schedule(load_model(model), host_target()))
    facts["file_bytes"] = model.stat().st_size
    if as_json:
        print_json(facts)
        return
    print(f"classes: {printable(', '.join(facts['classes']))}")
    print(f"input: {_shape(facts['input_shape'])} (height, width, channels)")
    if facts["region"] != WHOLE:
        print(f"region: {','.join(map(str, facts['region']))} (left, top, right, bottom)")
    print(f"{facts['parameters']:,} parameters in a file of {facts['file_bytes'] / 1000:,.0f} kB")
    print(
        f"target: {facts['target']}, with {facts['scratch_bytes'] / 1000:,.0f} kB of scratch memory a thread"
    )
    for key, value in facts["notes"].items():
        print(printable(f"{key}: {value}"))
    for index, stage in enumerate(facts["stages"]):
        measure = "policy score" if stage["stop"] == "policy" else "confidence"
        stop = f"; auto stops at a {measure} of {stage['threshold']:.3f}" if stage["stop"] else ""
        print(f"\nexit {index}: {stage['macs'] / 1e6:.2f} million MACs from the image{stop}")
        rows = [
            (
                layer["name"],
                layer["op"],
                layer["kernel"],
                _shape(layer["shape"]),
                f"{layer['parameters']:,}",
                f"{layer['macs']:,}",
            )
            for layer in stage["layers"]
        ]
        print_table(("layer", "op", "kernel", "output", "parameters", "MACs"), rows, text_columns=3)


def _facts(schedule: "Schedule") -> dict[str, Any]:
    from edgesift.model import costs

    model = schedule.model

    def layer(op: "Op") -> dict[str, Any]:
        return {
            "name": op.name,
            "op": model.describe(op),
            "kernel": schedule.labels.get(op.name, "fused"),
            "shape": model.tensors[op.name].shape,
            "parameters": costs.parameters([op]),
            "macs": costs.macs(model, [op]),
        }

    return {
        "classes": model.classes,
        "input_shape": model.preprocessing.shape,
        "region": model.preprocessing.region,
        "parameters": costs.parameters(model.ops),
        "weight_bytes": costs.weight_bytes(model.ops),
        "scratch_bytes": schedule.scratch_bytes,
        "target": schedule.target.name,
        "notes": model.notes,
        "stages": [
            {
                "macs": costs.macs(model, model.ops_for([index])),
                "temperature": stage.temperature,
                "stop": stage.stop.kind if stage.stop else None,
                "threshold": stage.stop.level if stage.stop else None,
                "layers": [layer(op) for op in stage.ops],
            }
            for index, stage in enumerate(model.stages)
        ],
    }


def _shape(shape: tuple[int, ...]) -> str:
    return "×".join(map(str, shape))
