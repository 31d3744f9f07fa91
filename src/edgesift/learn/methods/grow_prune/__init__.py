"""Grow-and-prune (NeST: Dai, Yin and Jha, 2017)."""
