"""What a world of 10 MB costs for each trial that makes a small change to it.

python benchmarks/world_cost.py

The figure is the mean of 15 trials.
"""

import json
import sqlite3
import tempfile
import time
from contextlib import closing, contextmanager
from itertools import pairwise
from pathlib import Path
from statistics import mean

from agent_evals import World, evaluate, sqlite_copy

TRIALS, ROWS = 15, 77_000


def order(number):
    return {
        "id": f"A{number}",
        "status": "pending",
        "total": number / 4,
        "gift": False,
        "address": f"{number} Harbour Street, Flat 12, Port Town, North County",
    }


def in_memory(data, row):
    """One set of data serves all trials, so that building it is not counted."""

    def agent(text):
        row["status"] = "cancelled"
        return "Done."

    @contextmanager
    def world(case):
        row["status"] = "pending"
        yield World(lambda: data, agent=agent)

    return world


def in_sqlite(file):
    @contextmanager
    def world(case):
        def agent(text):
            with closing(sqlite3.connect(copy.path)) as db, db:
                db.execute("UPDATE orders SET status = 'cancelled' WHERE id = 'A7'")
            return "Done."

        with sqlite_copy(file) as copy:
            yield World(copy.read, agent=agent)

    return world


def measure(name, size, world, expected, folder):
    cases = [{"input": "Cancel A7.", "expected": {"world": expected}}]
    clock = []
    run = evaluate(
        None,
        cases,
        world=world,
        repeats=TRIALS + 1,
        concurrency=1,
        out=folder / name,
        on_result=lambda _: clock.append(time.process_time()),
    )
    assert all(r.verdict == "pass" and len(r.trace.changes) == 1 for r in run.results)
    seconds = [end - start for start, end in pairwise(clock)]
    stored = sum(file.stat().st_size for file in run.path.rglob("*")) / len(run.results)
    print(f"{name}, {size / 1e6:.1f} MB: {mean(seconds):.2f} s of CPU, {stored / 1000:.1f} kB")


def main(folder):
    rows = [order(number) for number in range(ROWS)]
    cancelled = {"orders": {"A7": {"status": "cancelled"}}}
    keyed, listed = {"orders": {row["id"]: row for row in rows}}, {"orders": rows}
    for name, data, expected in (
        ("rows by key", keyed, cancelled),
        ("rows in a list", listed, {"orders": {"$any": True}}),
    ):
        measure(
            name,
            len(json.dumps(data, separators=(",", ":"))),
            in_memory(data, rows[7]),
            expected,
            folder,
        )
    with closing(sqlite3.connect(file := folder / "shop.db")) as db, db:
        db.execute("CREATE TABLE orders (id TEXT PRIMARY KEY, status, total, gift, address)")
        values = [list(order(number).values()) for number in range(96_000)]
        db.executemany("INSERT INTO orders VALUES (?, ?, ?, ?, ?)", values)
    measure("SQLite", file.stat().st_size, in_sqlite(file), cancelled, folder)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as made:
        main(Path(made))
