"""What a table's rows can ask of a node."""
