"""Model files: reading without the weights, and writing without risk."""
