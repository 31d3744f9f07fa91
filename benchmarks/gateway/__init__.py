"""The gateway's benchmarks. Each module with a `main` runs as python -m benchmarks.gateway.NAME."""

import os

# ONNX Runtime reports usage to its maker unless told otherwise before it is imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
