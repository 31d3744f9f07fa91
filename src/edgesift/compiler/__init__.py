"""From a Model to native code, by way of LLVM IR that is specialised to the model's shapes and the CPU."""
