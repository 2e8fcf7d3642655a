"""Finding the smallest model on which a command fails."""
