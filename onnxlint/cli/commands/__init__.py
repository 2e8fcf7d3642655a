"""One module for each command. `main` adds every command that it finds here."""
