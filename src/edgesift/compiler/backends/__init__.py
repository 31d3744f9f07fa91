"""Entry points and machine code, for CPython and for C."""
