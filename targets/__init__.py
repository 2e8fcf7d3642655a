"""Capability tables, a folder for each target. This package holds no code."""
