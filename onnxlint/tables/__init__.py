"""Capability tables: their schema, their loader, and the conditions in their rows."""
