"""Splitting into training, validation and test sets, with related images kept together."""
