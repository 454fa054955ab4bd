"""How many threads a small job is worth."""

PROMPT_ENOUGH = 0.028  # seconds


class Thrift:
    """The fewest threads that keep a small, repeated job prompt. It waits on memory, so more mostly burn CPU time."""

    def __init__(self, most: int) -> None:
        self.threads = self._most = most

    def note(self, seconds: float) -> None:
        if seconds > PROMPT_ENOUGH:
            self.threads = min(self._most, 2 * self.threads)
        elif 2 * seconds < PROMPT_ENOUGH:
            self.threads = (self.threads + 1) // 2
