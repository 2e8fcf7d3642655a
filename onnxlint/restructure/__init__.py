"""Fixes that change a model's inputs or outputs."""
