"""Links an object file into this process with LLVM's MCJIT, as Python's built-in functions.

ctypes would spend longer converting the arguments than a small model takes to run.
"""

import ctypes
import mmap
import os
from collections.abc import Callable

from llvmlite import binding

from edgesift.compiler.abi import NONE, Compiled
from edgesift.compiler.targets import Target
from edgesift.errors import EdgesiftError

_METH_FASTCALL = 0x80
_PYTHON_SYMBOLS = "PyEval_SaveThread", "PyEval_RestoreThread", "Py_IncRef"


class _MethodDef(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


def load_functions(compiled: Compiled, target: Target, *names: str) -> list[Callable[..., None]]:
    _check_executable_memory()
    for symbol in _PYTHON_SYMBOLS:
        binding.add_symbol(symbol, ctypes.cast(ctypes.pythonapi[symbol], ctypes.c_void_p).value)
    binding.add_symbol(NONE, id(None))
    engine = binding.create_mcjit_compiler(binding.parse_assembly(""), target.machine())
    engine.add_object_file(binding.ObjectFileRef.from_data(compiled.object_file))
    engine.finalize_object()
    methods = [_MethodDef(b"run", engine.get_function_address(name), _METH_FASTCALL, None) for name in names]
    signature = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
    new_function = signature(("PyCFunction_NewEx", ctypes.pythonapi))
    # A function owns its `self`, which keeps the machine code alive for as long as it can be called.
    return [
        new_function(ctypes.addressof(each), (each, engine, compiled.object_file), None) for each in methods
    ]


def _check_executable_memory() -> None:
    """Try what LLVM will do. It reports no failure, and the first call would crash."""
    if os.name != "posix":
        return
    with mmap.mmap(-1, mmap.PAGESIZE, mmap.MAP_PRIVATE) as page:
        address = ctypes.c_void_p(ctypes.addressof(ctypes.c_char.from_buffer(page)))
        size, access = ctypes.c_size_t(mmap.PAGESIZE), mmap.PROT_READ | mmap.PROT_EXEC
        if ctypes.CDLL(None).mprotect(address, size, access):
            raise EdgesiftError(
                "this process may not make memory executable, which a compiled model needs: "
                "turn off systemd's MemoryDenyWriteExecute for it, or allow SELinux's execmem"
            )
