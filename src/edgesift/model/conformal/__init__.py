"""Conformal prediction: calibration scores, and the thresholds and rule that keep a recall."""
