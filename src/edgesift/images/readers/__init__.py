"""Readers for each layout of labelled data."""
