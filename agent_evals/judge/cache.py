"""Valid replies by the hash of their request, in a SQLite file that processes can share."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path
from typing import Any

from agent_evals.runtime.secrets import hidden

DEFAULT = Path(".agent-evals/judge-cache.sqlite")


class Cache:
    """A cache that cannot be used costs money but spoils no score, so `fault` only reports it."""

    def __init__(self, path: Path) -> None:
        self.path = path.absolute()
        self.fault: str | None = None

    def get(self, key: str) -> Any:
        if not self.path.exists():
            return None
        row = self._execute("SELECT reply FROM replies WHERE key = ?", key)
        return json.loads(row[0]) if row else None

    def put(self, key: str, reply: Any) -> None:
        """A reply that quotes a secret is left out, since a masked one might score differently."""
        if hidden(reply) == reply:
            self._execute("INSERT OR REPLACE INTO replies VALUES (?, ?)", key, json.dumps(reply))

    def _execute(self, statement: str, *values: str) -> Any:
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with closing(sqlite3.connect(self.path, timeout=30, isolation_level=None)) as database:
                database.execute(
                    "CREATE TABLE IF NOT EXISTS replies (key TEXT PRIMARY KEY, reply TEXT NOT NULL)"
                )
                return database.execute(statement, values).fetchone()
        except (OSError, sqlite3.Error) as error:
            self.fault = f"the judge's cache {self.path} cannot be used: {error}"
            return None
