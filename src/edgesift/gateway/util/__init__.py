"""Threads, signals, retries and logs."""
