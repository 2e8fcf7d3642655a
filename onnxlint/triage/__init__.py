"""Reading a vendor's log."""
