"""Algorithms that divide a graph between an accelerator and the CPU."""
