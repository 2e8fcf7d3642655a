"""Which tensors share their channels, and what it takes to add more."""
