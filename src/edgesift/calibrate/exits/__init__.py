"""Early-exit calibration: which exits a model keeps, and their thresholds."""
