"""Graph passes: operator fusion, kernel selection, scheduling and memory planning."""
