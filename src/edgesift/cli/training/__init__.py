"""Commands that need PyTorch."""
