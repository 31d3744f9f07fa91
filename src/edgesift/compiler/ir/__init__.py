"""The IR builder, traced expressions, fused groups and memory layouts."""
