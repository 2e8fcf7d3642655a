"""How long work reports on itself. The base class stays silent."""


class Progress:
    def start(self, task: str, total: int | None = None) -> None:
        """Begin a task, which ends the one before."""

    def advance(self, amount: int = 1) -> None:
        """Count work done on the current task."""


SILENT = Progress()
