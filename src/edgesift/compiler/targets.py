"""The CPUs that the compiler can write for."""

from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from llvmlite import binding

from edgesift.compiler.counting import Count, NibbleLookup, Popcount, PortableCount
from edgesift.compiler.narrowing import Narrowing, narrow_by_packing, narrow_portably
from edgesift.compiler.products import ByteDot, PairedBytes, Product, WidenedBytes
from edgesift.errors import EdgesiftError


@dataclass(frozen=True)
class Target:
    name: str
    lanes: int
    """32-bit lanes in a vector."""
    registers: int
    features: tuple[str, ...]
    """LLVM's names for what the CPU must have."""
    byte_products: tuple[Product, ...]
    """Ways to multiply int8 weights, fastest first. The last must take any weights."""
    count: Count
    """The way to multiply binary weights by binarized values."""
    narrow: Narrowing = narrow_by_packing
    winograd: bool = False
    shuffles_bytes: bool = True

    def machine(self) -> Any:
        """LLVM's code generator for this target, on the host's architecture."""
        binding.initialize_native_target()
        binding.initialize_native_asmprinter()
        # A named x86-64 level brings a scheduling model; the plain CPU would be tuned for twenty years ago.
        return binding.Target.from_default_triple().create_target_machine(
            cpu="x86-64-v3" if self.features else "",
            features=",".join(f"+{name}" for name in self.features),
            opt=2,
        )


_AVX2 = ("avx2", "fma", "bmi", "bmi2", "f16c", "lzcnt", "movbe")
_AVX512 = (*_AVX2, "avx512f", "avx512bw", "avx512dq", "avx512vl", "avx512vnni")

TARGETS = {
    target.name: target
    for target in (
        Target("avx512", 16, 32, _AVX512, (ByteDot(),), NibbleLookup()),
        Target("avx2-vnni", 8, 16, (*_AVX2, "avxvnni"), (ByteDot(),), NibbleLookup()),
        Target(
            "avx2",
            8,
            16,
            _AVX2,
            (PairedBytes(run=4), PairedBytes(run=2), PairedBytes(run=1), WidenedBytes()),
            NibbleLookup(),
            winograd=True,
        ),
        Target(
            "generic",
            4,
            16,
            (),
            (WidenedBytes(),),
            PortableCount(),
            narrow_portably,
            winograd=True,
            shuffles_bytes=False,
        ),
    )
}
"""Fastest first."""
AVX512_WITH_POPCOUNT = replace(TARGETS["avx512"], features=(*_AVX512, "avx512vpopcntdq"), count=Popcount())
"""What `avx512` means on all such CPUs but Cascade Lake and Cooper Lake."""


def host_targets() -> list[str]:
    return [name for name, target in TARGETS.items() if not _missing(target)]


def host_target(name: str | None = None) -> Target:
    """The named target, which this CPU must be able to run, or else the fastest that it can."""
    name = name or host_targets()[0]
    if name not in TARGETS:
        raise EdgesiftError(
            f"there is no target {name!r}; here you can use {', '.join(host_targets())} or reference"
        )
    if missing := _missing(TARGETS[name]):
        raise EdgesiftError(
            f"this CPU lacks {', '.join(missing)}, so it cannot run the target {name}; "
            f"it can run {', '.join(host_targets())}"
        )
    return AVX512_WITH_POPCOUNT if name == "avx512" and not _missing(AVX512_WITH_POPCOUNT) else TARGETS[name]


def _missing(target: Target) -> list[str]:
    return [name for name in target.features if not _host_features().get(name)]


@cache
def _host_features() -> dict[str, bool]:
    try:
        return dict(binding.get_host_cpu_features())
    except RuntimeError:  # LLVM cannot list the features of every CPU.
        return {}
