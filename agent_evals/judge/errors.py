"""How asking the judge goes wrong. Messages read on from "the judge ..."."""


class JudgeError(Exception):
    """One question got no usable answer."""


class BadReply(JudgeError):
    """The reply does not fit the schema; asking again may mend it."""


class Stopped(JudgeError):
    """No further question can be asked in this run. `by_cap` tells a cap from a bad setup."""

    def __init__(self, message: str, *, by_cap: bool) -> None:
        super().__init__(message)
        self.by_cap = by_cap
