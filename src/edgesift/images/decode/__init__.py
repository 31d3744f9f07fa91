"""From files to a model's input pixels."""
