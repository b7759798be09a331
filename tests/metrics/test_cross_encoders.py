"""Sharing a model's work between its callers. test_real_models.py has the models themselves."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

from agent_evals.metrics.engines import cross_encoders
from agent_evals.metrics.engines.cross_encoders import Model


class Lengths:
    """An encoder whose logits are the lengths of a pair's texts."""

    config = SimpleNamespace(id2label={0: "first", 1: "second"})
    device = SimpleNamespace(type="cpu")

    def __init__(self):
        self.read, self.before = [], lambda pairs: None

    def predict(self, pairs, **_):
        self.before(pairs)
        self.read += pairs
        return np.array([[len(text) for text in pair] for pair in pairs])


def test_a_pair_is_read_once():
    model = Model(encoder := Lengths())
    assert model.logits([("a", "bb"), ("a", "bb")]) == [[1, 2], [1, 2]]
    assert model.logits([("bb", "a"), ("a", "bb")]) == [[2, 1], [1, 2]]
    assert encoder.read == [("a", "bb"), ("bb", "a")]


def test_old_pairs_are_forgotten_but_no_caller_loses_its_rows(monkeypatch):
    monkeypatch.setattr(cross_encoders, "REMEMBERED", 4)
    model, pairs = Model(Lengths()), [("a" * size, "b") for size in range(10)]
    for _ in range(2):
        assert model.logits(pairs) == [[size, 1] for size in range(10)]
        with model._running:
            assert len(model._known) <= 4


def test_an_error_reaches_the_caller_and_is_not_remembered():
    model = Model(encoder := Lengths())
    encoder.before = lambda pairs: 1 / 0
    with pytest.raises(ZeroDivisionError):
        model.logits([("a", "b")])
    encoder.before = lambda pairs: None
    assert model.logits([("a", "b")]) == [[1, 1]]


def test_callers_get_their_rows_while_the_next_batch_runs():
    model, release = Model(encoder := Lengths()), threading.Event()
    encoder.before = lambda pairs: ("slow", "") in pairs and release.wait()

    def ask_twice(text):
        model.logits([(text, "")])
        answered.release()
        model.logits([("slow", "")])

    answered = threading.Semaphore(0)
    with ThreadPoolExecutor(8) as pool:
        with model._running:
            pool.map(ask_twice, "abcdefgh")
            while len(model._waiting) < 8:
                time.sleep(0.01)
        got = all(answered.acquire(timeout=60) for _ in range(8))
        release.set()
    assert got


def test_callers_that_wait_share_one_thread_and_a_known_pair_waits_for_none():
    model = Model(Lengths())
    model.logits([("known", "")])
    earlier = set(threading.enumerate())
    with ThreadPoolExecutor(9) as pool:
        with model._running:
            rows = pool.map(lambda text: model.logits([(text, "")]), "abcdefgh")
            while len(model._waiting) < 8:
                time.sleep(0.01)
            started = [t for t in {*threading.enumerate()} - earlier if "model" in t.name]
            assert len(started) == 1
            assert pool.submit(model.logits, [("known", "")]).result(60) == [[5, 0]]
        assert list(rows) == [[[1, 0]]] * 8
