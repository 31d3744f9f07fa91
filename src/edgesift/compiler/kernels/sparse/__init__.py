"""Kernels for pruned layers."""
