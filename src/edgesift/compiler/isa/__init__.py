"""What each instruction set offers: dot products, popcounts and requantization."""
