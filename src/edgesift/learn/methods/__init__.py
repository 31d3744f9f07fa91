"""Training methods, each with the phases that it adds to a recipe."""
