"""Layers, and operations on any network."""
