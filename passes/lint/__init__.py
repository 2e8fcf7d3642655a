"""Lint rules, one a file. A file's docstring is what `onnxlint explain` prints."""
