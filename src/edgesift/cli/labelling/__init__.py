"""The commands that come before training: `collect` and `label`."""
