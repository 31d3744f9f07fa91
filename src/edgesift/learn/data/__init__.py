"""Data loading and augmentation."""
