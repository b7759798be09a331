"""Patches that follow a trial's job through a queue, to the worker that takes it."""

import asyncio
import queue
import threading
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from logging import LogRecord
from types import FunctionType
from typing import Any

from agent_evals.adapters.interception import background, bystanders
from agent_evals.adapters.interception.background import Origin, job, started_by
from agent_evals.adapters.interception.patches import Patch

_LABELS = "_agent_evals_origins"  # on a queue: where its items came from, by their ids

_taken_from: ContextVar[int | None] = ContextVar("agent_evals_queue", default=None)


@dataclass
class _Job:
    source: Any
    item: Any
    origin: Origin
    has_called: bool = False  # a tool or a model


def _put(put: Any, jobs: Any, item: Any) -> None:
    is_plain = type(jobs) is asyncio.Queue or isinstance(jobs, queue.Queue)
    # Code that puts back what it took is using the queue as a pool of resources.
    is_returned = _taken_from.get() == id(jobs) and not _job_from(jobs)
    if is_plain and not is_returned and background.trial.get():
        if not (jobs.queue if isinstance(jobs, queue.Queue) else jobs.qsize()):
            vars(jobs).pop(_LABELS, None)  # any that are left were taken between two runs
        vars(jobs).setdefault(_LABELS, {}).setdefault(id(item), []).append(Origin())
    put(jobs, item)


def _job_from(jobs: Any) -> _Job | None:
    return taken if (taken := job.get()) and taken.source is jobs else None


def _note_busy(jobs: Any, *, is_on_a_job: bool) -> None:
    for worker in bystanders.here():
        if worker.source is jobs:
            worker.is_on_a_job = is_on_a_job


def _take(take: Any, jobs: Any) -> Any:
    """Take an item, and attribute the worker to the trial that queued it until its next `get`."""
    item, labels = take(jobs), vars(jobs).get(_LABELS, {})
    _taken_from.set(id(jobs))
    _note_busy(jobs, is_on_a_job=item is not None)  # None asks for a last batch, and to stop
    if not (origins := labels.get(id(item))):
        return item
    origin = origins.pop(0)
    if not origins:
        del labels[id(item)]
    is_main = threading.current_thread() is threading.main_thread()
    is_worker = background.is_foreign() or started_by.get()
    if job.get() or not is_worker or (is_main and isinstance(jobs, queue.Queue)):
        origin.release()
    else:
        origin.adopt()
        job.set(_Job(jobs, item, origin))
    return item


def _get(get: Any, jobs: Any, /, *args: Any, **kwargs: Any) -> Any:
    _finish_job(jobs)
    _note_busy(jobs, is_on_a_job=False)
    return get(jobs, *args, **kwargs)


def _finish_job(jobs: Any) -> None:
    """Free the worker for other jobs, unless it made no call: it may keep that job for a batch."""
    if not (done := _job_from(jobs)):
        return
    hooks = [hook for hook in background.call_hooks.get() or () if hook.guards]
    if hooks and background.runs_users_code():
        may_keep = not (done.has_called or isinstance(done.item, LogRecord))
        for hook in hooks if may_keep else ():
            hook.lapses = False
        if worker := bystanders.guard_current(hooks):
            worker.source = jobs
            if may_keep:  # data may have been copied, but a function has to be kept itself
                is_function = isinstance(done.item, FunctionType | partial)
                worker.kept.add(done.item if is_function else bystanders.FOREVER)
    background.forget_origin()
    if starter := started_by.get():
        starter.adopt()
    job.set(None)
    done.origin.release()


QUEUES = tuple(
    Patch(kind, name, around)
    for kind in (queue.Queue, asyncio.Queue)
    for name, around in (("_put", _put), ("_get", _take), ("get", _get))
)
