"""The graph in memory, with its types, shapes and constants."""
