"""What `explain` and `targets` say, and the references in docs/ made from the same data."""
