"""The page on which suggestions are checked, and its server."""
