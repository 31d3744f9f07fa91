"""Learned cascades (Guan and others, 2018)."""
