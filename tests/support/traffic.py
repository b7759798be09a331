"""A monitor's store with a few days of traffic."""

import sqlite3
from contextlib import closing

from agent_evals.monitor import Monitor

NASTY = "</script><img src=http://127.0.0.1:9/x> =1+1"
NOON = 1_767_268_800  # on 2026-01-01, in UTC


def lookup(order, status="shipped", answer="It has been shipped."):
    call = {"name": "get_order", "args": {"order": order}, "result": status}
    return {"input": f"Where is {order}?", "output": answer, "tool_calls": [call]}


def store_of(path, days, metrics=({"excludes": {"phrases": ["guarantee"]}},), first=0):
    """Record each day's (case, thumbs-down comment or None), and return the events' ids."""
    ids = []
    for day, events in enumerate(days, first):
        with Monitor(metrics, store=path, sample_rate=1, alerts=[], workers=1) as monitor:
            for case, comment in events:
                ids.append(monitor.record(case))
                if comment:
                    monitor.feedback(ids[-1], comment=comment)
        _move_to(path, day)
    return ids


def _move_to(path, day):
    """Move what was just stored to a day of January 2026."""
    with closing(sqlite3.connect(path)) as store, store:
        for table in ("ae_events", "ae_scores", "ae_feedback", "ae_alerts"):
            moved = f"UPDATE {table} SET at = ? + rowid WHERE at NOT BETWEEN ? AND ?"
            store.execute(moved, (NOON + day * 86_400, NOON, NOON + 31 * 86_400))
        counts = store.execute(
            "SELECT name, sum(n) FROM ae_counts WHERE day NOT LIKE '2026-01-%' GROUP BY name"
        ).fetchall()
        store.execute("DELETE FROM ae_counts WHERE day NOT LIKE '2026-01-%'")
        store.executemany(f"INSERT INTO ae_counts VALUES ('2026-01-{day + 1:02}', ?, ?)", counts)


def three_days(path):
    """Two good events, then a forbidden word, then that again with a thumbs-down, and a crash."""
    promise = "We guarantee it."
    return store_of(
        path,
        [
            [(lookup("A1"), None), (lookup("A2"), None)],
            [(lookup("A3"), None), (lookup("A4", answer=promise), None)],
            [
                (lookup(NASTY, answer=promise), f"Never came {NASTY}"),
                ({"input": "Mail ann@mail.example", "output": "", "run_error": "KeyError"}, None),
                (lookup("A5", answer=promise), None),
            ],
        ],
    )
