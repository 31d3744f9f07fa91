"""The CPUs that the compiler can generate code for."""

import platform
from dataclasses import dataclass, replace
from functools import cache
from importlib import import_module
from typing import Any, Literal, TypeAlias

from llvmlite import binding

from edgesift.compiler.isa import neon, portable, scalar, x86
from edgesift.compiler.isa.base import ByteShuffle, DotProduct, Popcount, Requantize
from edgesift.errors import EdgesiftError

PlannerName: TypeAlias = Literal["direct", "winograd", "binary", "by channel", "by pixel", "csr"]
"""Names and not classes, so that loading cached code imports no kernel."""
_VECTOR_PLANNERS: tuple[PlannerName, ...] = "by channel", "by pixel", "binary", "direct"


@dataclass(frozen=True, kw_only=True)
class Target:
    name: str
    triple: str
    """The system of its C library."""
    cpu: str = ""
    features: tuple[str, ...] = ()
    """LLVM's names for what the CPU must have."""
    lanes: int
    """32-bit lanes in a vector: 1 without vectors."""
    registers: int
    int8_dots: tuple[DotProduct, ...]
    """Ways to multiply int8 weights, fastest first. The last must take any weights."""
    float_dot: DotProduct = portable.FloatDot()  # noqa: RUF009 (frozen)
    int16_dot: DotProduct = portable.Int16Dot()  # noqa: RUF009
    popcount: Popcount
    """The way to multiply binary weights by binarized values."""
    requantize: Requantize = portable.requantize
    shuffle: ByteShuffle | None = None
    shuffle_cycles: float = 0.92
    """What a sparse step that shuffles takes beside its product."""
    planners: tuple[PlannerName, ...] = _VECTOR_PLANNERS
    """The ways in which it can run a convolution. Of equally cheap ones, the first is chosen."""

    @property
    def one_word_dot(self) -> DotProduct:
        """The fastest for one word alone."""
        return next((dot for dot in self.int8_dots if dot.run == 1), self.int8_dots[-1])

    @property
    def data_layout(self) -> str:
        """As much of it as the kernels need to know."""
        return "e" if "64" in self.triple else "e-p:32:32"

    def machine(self) -> Any:
        """LLVM's code generator for this process."""
        binding.initialize_native_target()
        binding.initialize_native_asmprinter()
        return self._machine(binding.get_process_triple())

    def library_machine(self) -> Any:
        """LLVM's code generator for an object file. Only firmware has fixed addresses."""
        binding.initialize_all_targets()
        binding.initialize_all_asmprinters()
        return self._machine(
            self.triple, reloc="pic" if "linux" in self.triple else "static", codemodel="small"
        )

    def _machine(self, triple: str, **options: str) -> Any:
        return binding.Target.from_triple(triple).create_target_machine(
            cpu=self.cpu, features=",".join(f"+{name}" for name in self.features), opt=2, **options
        )


_GENERIC = Target(
    name="generic",
    triple="x86_64-unknown-linux-gnu",
    lanes=4,
    registers=16,
    int8_dots=(portable.WidenedInt8Dot(),),
    popcount=portable.BytePopcount(),
    planners=(*_VECTOR_PLANNERS, "winograd"),
)
_AVX2 = replace(
    _GENERIC,
    name="avx2",
    # A named x86-64 level brings a scheduling model; the plain CPU would be tuned for twenty years ago.
    cpu="x86-64-v3",
    features=("avx2", "fma", "bmi", "bmi2", "f16c", "lzcnt", "movbe"),
    lanes=8,
    int8_dots=(*(x86.MaddubsDot(run) for run in (4, 2, 1)), portable.WidenedInt8Dot()),
    popcount=x86.NibblePopcount(),
    requantize=x86.requantize,
    shuffle=x86.shuffle,
)
_AVX2_VNNI = replace(
    _AVX2,
    name="avx2-vnni",
    features=(*_AVX2.features, "avxvnni"),
    int8_dots=(x86.VnniDot(),),
    planners=_VECTOR_PLANNERS,
)
_AVX512 = replace(
    _AVX2_VNNI,
    name="avx512",
    features=(*_AVX2.features, "avx512f", "avx512bw", "avx512dq", "avx512vl", "avx512vnni"),
    lanes=16,
    registers=32,
)
_NEON = Target(
    name="neon",
    triple="aarch64-unknown-linux-gnu",
    cpu="cortex-a72",
    features=("neon",),
    lanes=4,
    registers=32,
    int8_dots=(*(neon.PairedSmullDot(run) for run in (4, 2, 1)), neon.WidenedSmullDot()),
    float_dot=neon.LaneFloatDot(run=4),
    int16_dot=neon.Int16SmullDot(),
    popcount=neon.CntPopcount(),
    requantize=neon.requantize,
    shuffle=neon.shuffle,
    shuffle_cycles=4.3,
)
_NEON_DOT = replace(
    _NEON,
    name="neon-dot",
    cpu="cortex-a76",
    features=("neon", "dotprod"),
    int8_dots=(neon.Sdot(run=4),),
)

TARGETS = {target.name: target for target in (_AVX512, _AVX2_VNNI, _AVX2, _NEON_DOT, _NEON, _GENERIC)}
"""Those that `load` takes, fastest first."""
AVX512_WITH_POPCOUNT = replace(
    _AVX512, features=(*_AVX512.features, "avx512vpopcntdq"), popcount=x86.VpopcntPopcount()
)
"""What `avx512` means to `load` on all such CPUs but Cascade Lake and Cooper Lake."""

_ARMV7 = Target(
    name="armv7",
    triple="armv7a-unknown-linux-gnueabihf",
    cpu="cortex-a9",
    features=("neon",),
    lanes=4,
    registers=16,
    int8_dots=_NEON.int8_dots,
    int16_dot=_NEON.int16_dot,
    popcount=_NEON.popcount,
)
_CORTEX_M4 = Target(
    name="cortex-m4",
    triple="thumbv7em-unknown-none-eabihf",
    cpu="cortex-m4",
    lanes=1,
    registers=12,
    int8_dots=(scalar.SmladDot(),),
    popcount=scalar.WordPopcount(),
    planners=("csr", "binary", "direct"),
)
_RISCV32 = replace(
    _CORTEX_M4,
    name="riscv32",
    triple="riscv32-unknown-none-elf",
    cpu="generic-rv32",
    features=("m", "c"),
    registers=24,
    int8_dots=(scalar.ByteDot(),),
)
LIBRARY_TARGETS = TARGETS | {target.name: target for target in (_ARMV7, _CORTEX_M4, _RISCV32)}
EVERY_TARGET = LIBRARY_TARGETS | {"avx512 with popcount": AVX512_WITH_POPCOUNT}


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
    if platform.machine().lower() in ("aarch64", "arm64"):
        # LLVM's list leaves out the dot product on Linux. NumPy asks the kernel.
        return {
            "neon": True,
            "dotprod": import_module("numpy._core._multiarray_umath").__cpu_features__["ASIMDDP"],
        }
    try:
        # Targets of `load` are 64-bit, so a 32-bit ARM's NEON does not count.
        return dict(binding.get_host_cpu_features()) | {"neon": False}
    except RuntimeError:  # LLVM cannot list the features of every CPU.
        return {}
