"""Models to and from other runtimes."""
