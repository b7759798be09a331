"""Pause the garbage collector while many objects are made."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def gc_paused() -> Iterator[None]:
    """Pause Python's search for cycles, which takes over half the time of making many objects."""
    was_on, before = gc.isenabled(), gc.get_count()[0]
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            if gc.get_count()[0] - before > 20_000 and not gc.get_freeze_count():
                gc.freeze()  # with the next line, moves them to the oldest generation unsearched
                gc.unfreeze()
            gc.enable()
