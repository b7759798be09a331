"""The `agent-evals` command. Each command imports what it needs, so `--help` stays quick."""

import gc
import io
import os
import sys
import traceback

from agent_evals.core.errors import UsageError


def main() -> None:
    gc.set_threshold(10_000)  # at the default, a tenth of the imports' time goes to collections
    from agent_evals.cli.app import app
    from agent_evals.cli.output import BAD_USAGE, keep_streams
    from agent_evals.reports.text import visible

    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    keep_streams()
    try:
        app(prog_name="agent-evals")
    except UsageError as error:
        print(f"error: {visible(str(error))}", file=sys.stderr)
        sys.exit(BAD_USAGE)
    except Exception:  # our own fault; Python's exit code, 1, would read as a verdict
        traceback.print_exc()
        sys.exit(getattr(os, "EX_SOFTWARE", 70))
