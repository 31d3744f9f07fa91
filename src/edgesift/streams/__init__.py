"""Compressed video, by PyAV. Each camera's process runs this, so it imports no NumPy, to stay small."""

JPEG_QUALITY = 90
DECODER_OPTIONS = {"max_pixels": str(50_000_000)}
SILENT = "silent"
"""The problem that the process reports when packets have stopped coming."""
