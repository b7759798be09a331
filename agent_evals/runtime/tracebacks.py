"""A crash, told from the side of the user's own code."""

import os
import sysconfig
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from agent_evals.core.errors import UsageError, describe
from agent_evals.core.user_files import watching_imports


@cache
def is_users_file(path: str) -> bool:
    """Return whether a source file is outside Python, the installed packages and this library."""
    paths = sysconfig.get_paths()
    libraries = ("<", paths["stdlib"], paths["purelib"], paths["platlib"])
    return not path.startswith((*libraries, f"{Path(__file__).parents[1]}{os.sep}"))


def users_frames(error: BaseException) -> list[traceback.FrameSummary]:
    """The frames outside libraries, of this error or of the first of its causes that has any."""
    chain = [error]
    for link in chain:
        frames = traceback.extract_tb(link.__traceback__)
        if theirs := [frame for frame in frames if is_users_file(frame.filename)]:
            return theirs
        grouped = link.exceptions if isinstance(link, BaseExceptionGroup) else ()
        causes = (*grouped, link.__cause__ or link.__context__)
        chain += [cause for cause in causes if cause is not None and cause not in chain]
    return []


def crash_report(error: BaseException) -> str:
    """The user's frames, then the whole traceback."""
    whole = "".join(traceback.format_exception(error))
    if theirs := "".join(traceback.format_list(users_frames(error))):
        return f"In your code:\n{theirs}{describe(error)}\n\n{whole}"
    return whole


@contextmanager
def users_code(doing: str) -> Iterator[None]:
    """Refuse with the last line of the user's own code that a fault passed through."""
    try:
        with watching_imports():
            yield
    except UsageError:
        raise
    except SyntaxError as error:
        raise UsageError(
            f"{doing} failed at {error.filename}:{error.lineno}: SyntaxError: {error.msg}"
        ) from None
    except (Exception, SystemExit) as error:
        place = "".join(f" at {f.filename}:{f.lineno}" for f in users_frames(error)[-1:])
        raise UsageError(f"{doing} failed{place}: {describe(error)}") from None
