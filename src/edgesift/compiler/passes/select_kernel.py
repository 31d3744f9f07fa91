"""Kernel selection: of the target's algorithms that suit a convolution, the one with the fewest cycles."""

from edgesift.compiler.kernels.base import ConvLayer, ConvPlanner
from edgesift.compiler.kernels.binary import BinaryPlanner
from edgesift.compiler.kernels.direct.planner import DirectPlanner
from edgesift.compiler.kernels.sparse.by_channel import ByChannelPlanner
from edgesift.compiler.kernels.sparse.by_pixel_packing import ByPixelPlanner
from edgesift.compiler.kernels.sparse.csr import CsrPlanner
from edgesift.compiler.kernels.winograd import WinogradPlanner
from edgesift.compiler.targets import PlannerName

PLANNERS: dict[PlannerName, type[ConvPlanner]] = {
    "direct": DirectPlanner,
    "winograd": WinogradPlanner,
    "binary": BinaryPlanner,
    "by channel": ByChannelPlanner,
    "by pixel": ByPixelPlanner,
    "csr": CsrPlanner,
}


def select_planner(layer: ConvLayer) -> ConvPlanner:
    candidates = []
    for name in layer.target.planners:
        if PLANNERS[name].suits(layer):
            planner = PLANNERS[name](layer)
            if planner.is_required:
                return planner
            candidates.append(planner)
    return min(candidates, key=lambda planner: planner.cycles)
