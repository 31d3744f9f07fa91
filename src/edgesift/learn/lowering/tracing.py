"""Running a module's torch.fx graph on an example, to collect an op for each step on the image."""

from dataclasses import replace
from typing import Any

from torch import Size, Tensor, device, dtype, fx, nn

from edgesift.errors import ModelError
from edgesift.learn.lowering.rules import OWN_LAYERS, RULES, SEEN_THROUGH, TAKE_CHANNELS_LAST, Feature
from edgesift.learn.nn.modes import evaluating
from edgesift.learn.nn.surgery import NORMS
from edgesift.model import FLOAT, IMAGE, Op
from edgesift.model import Tensor as Stored
from edgesift.model.tensor import require


def trace(module: nn.Module, example: Tensor, first: Op) -> tuple[list[Op], list[str]]:
    """The ops, from `first`, whose output is `example`; and the names of the module's outputs."""
    walker = _Walker(fx.GraphModule(module, graph_of(module)), example, first)
    returned = walker.run(example)
    outputs = returned if isinstance(returned, tuple | list) else [returned]
    features = [walker.feature(output) for output in outputs]
    require(
        all(isinstance(feature, Feature) for feature in features),
        "the module must return logits, or a tuple or list of them",
    )
    return walker.ops, [feature.name for feature in features]


def graph_of(module: nn.Module, whole: tuple[type[nn.Module], ...] = ()) -> fx.Graph:
    """Of the module in evaluation mode. Layers of the `whole` kinds are one node each."""
    try:
        with evaluating(module):
            return _Tracer(whole).trace(module)
    except (fx.proxy.TraceError, RuntimeError, TypeError) as error:
        raise ModelError(f"torch.fx cannot trace this module: {_first_line(error)}") from error


class _Tracer(fx.Tracer):
    """Opens the known layers, so that one rule serves a layer and its functional form."""

    def __init__(self, whole: tuple[type[nn.Module], ...]) -> None:
        super().__init__()
        self._whole = whole

    def is_leaf_module(self, m: nn.Module, module_qualified_name: str) -> bool:
        if isinstance(m, self._whole) or type(m) in OWN_LAYERS:
            return True
        if isinstance(m, NORMS):
            # PyTorch's own forward cannot be traced. A subclass's, which may add an activation, must be.
            return type(m).forward is nn.BatchNorm2d.forward
        return not isinstance(m, SEEN_THROUGH) and super().is_leaf_module(m, module_qualified_name)


class _Walker(fx.Interpreter):
    def __init__(self, module: fx.GraphModule, example: Tensor, first: Op) -> None:
        super().__init__(module, garbage_collect_values=False)
        self.extra_traceback = False
        self.ops = [first]
        _, channels, height, width = example.shape
        self._stored = {first.name: Stored((height, width, channels), FLOAT)}
        # By memory and not by node, so that an in-place op changes what every view of its input holds.
        self._holds = {_memory(example): first.name}
        # By identity, since views of one memory may differ in this. The interpreter keeps every value alive.
        self._channels_last: set[int] = set()

    def feature(self, value: Any) -> Any:
        """A tensor that comes from the image as a Feature; any other value as it is."""
        if isinstance(value, Tensor) and (name := self._holds.get(_memory(value))):
            return Feature(name, self._stored[name].shape, value.ndim, id(value) in self._channels_last)
        return value

    def run_node(self, n: fx.Node) -> Any:
        if not n.op.startswith("call"):
            return super().run_node(n)
        arguments, keywords = fx.node.map_arg((n.args, n.kwargs), lambda node: self.feature(self.env[node]))
        inputs = (self.feature(self.env[node]) for node in n.all_input_nodes)
        layouts = {each.channels_last for each in inputs if isinstance(each, Feature)}
        target: Any = n.target
        if n.op == "call_module":
            layer = self.fetch_attr(target)
            target = nn.BatchNorm2d if isinstance(layer, NORMS) else type(layer)
            arguments = (layer, *arguments)
        kind = target if isinstance(target, str) else target.__name__
        try:
            value = super().run_node(n)
            if layouts and not _is_about_shape(value):
                rule = kind.rstrip("_")
                require(
                    rule in RULES and (target in OWN_LAYERS or _is_torch(target)),
                    "edgesift has no such op",
                )
                require(
                    layouts == {False} or (layouts == {True} and rule in TAKE_CHANNELS_LAST),
                    "its input has the channels last: permute it back first",
                )
                self._record(n, RULES[rule](value, *arguments, **keywords), value, True in layouts)
        except (ModelError, RuntimeError, TypeError, ValueError) as error:
            place = f" in {_layer(n)!r}" if _layer(n) else ""
            raise ModelError(
                f"cannot lower {kind} at node {n.name!r}{place}: {_first_line(error)}"
            ) from error
        return value

    def _record(
        self, node: fx.Node, result: Op | list[Op] | Feature, value: Tensor, channels_last: bool
    ) -> None:
        if isinstance(result, Feature):
            name, channels_last = result.name, result.channels_last
        else:
            first, *following = result if isinstance(result, list) else [result]
            name = self._add(node, first)
            for op in following:
                name = self._add(node, replace(op, inputs=(name,)))
        height, width, channels = self._stored[name].shape
        maps = (height, width, channels) if channels_last else (channels, height, width)
        require(
            value.shape[1:] in (maps, (channels * height * width,))
            or (height == width == 1 and value.shape[1] == channels and isinstance(result, Feature)),
            f"it gives a shape of {tuple(value.shape[1:])} for each image, "
            f"where edgesift's op gives {maps} or that flattened",
        )
        self._holds[_memory(value)] = name
        if channels_last:
            self._channels_last.add(id(value))

    def _add(self, node: fx.Node, op: Op) -> str:
        name = _layer(node) or node.name
        while name in self._stored or name == IMAGE:
            name = f"{name}.{node.name}"
        self.ops.append(replace(op, name=name))
        self._stored[name] = Stored(op.output_shape(*(self._stored[source] for source in op.inputs)), FLOAT)
        return name


def _memory(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


def _is_about_shape(value: Any) -> bool:
    return isinstance(value, int | Size | dtype | device)


def _is_torch(target: Any) -> bool:
    """A user's own function may share a name with one of PyTorch's."""
    return isinstance(target, str) or (target.__module__ or "").split(".")[0] in ("torch", "_operator")


def _layer(node: fx.Node) -> str:
    """The path of the innermost submodule that a node came from."""
    return next((path for path, _ in reversed(node.meta.get("nn_module_stack", {}).values())), "")


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0]
