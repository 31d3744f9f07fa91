"""Addresses, TLS, and connections to other servers."""
