"""The judge's errors. Each message continues a sentence that starts with "the judge"."""


class JudgeError(Exception):
    """One question got no usable answer."""


class BadReply(JudgeError):
    """The reply does not fit the schema. Asking again may fix it."""


class TooLong(JudgeError):
    """The request does not fit in the model's context window. A shorter one may."""


class Stopped(JudgeError):
    """The judge cannot be used again in this run: a cap was reached, or its setup is wrong."""

    def __init__(self, message: str, *, by_cap: bool) -> None:
        super().__init__(message)
        self.by_cap = by_cap
