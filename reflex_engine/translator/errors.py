"""The two ways in which translating a piece of code can end early."""


class Untranslatable(Exception):
    """The function stays interpreted, for a `reason` found at a `line` of its file."""

    def __init__(self, reason: str, line: int = 0) -> None:
        super().__init__(reason)
        self.reason, self.line = reason, line


class TooLarge(Untranslatable):
    """A limit was reached, so translating the same code in another way is not worth trying."""


class DeadEnd(Exception):
    """Nothing runs after this point on the path being translated: it has jumped, returned or failed."""
