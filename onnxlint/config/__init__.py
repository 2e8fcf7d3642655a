"""Config files and baselines."""
