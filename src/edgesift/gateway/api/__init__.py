"""Schemas, errors and limits, shared by the gateway and its client."""
