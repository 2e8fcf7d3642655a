"""Rewrites, one family a file. None knows a target: the search keeps what the table accepts."""
