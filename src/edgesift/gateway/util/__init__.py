"""Threads, retries, logs and a bound on memory."""
