"""From a camera with no labels to a table that `train` reads: frames, suggestions and checks."""
