"""Whether this process may run code that it has made. LLVM does not say, and the first call would crash."""

import ctypes
import mmap
import os

from edgesift.errors import EdgesiftError


def check_executable_memory() -> None:
    """Make a written page executable, as LLVM will."""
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
