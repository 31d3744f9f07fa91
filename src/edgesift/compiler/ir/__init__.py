"""Building LLVM IR, and the memory layouts that it addresses."""
