"""Threads, retries, logs and file names."""
