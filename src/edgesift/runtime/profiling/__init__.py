"""Measuring and predicting latency."""
