"""The .sift file."""
