"""Commands that run or call the gateway."""
