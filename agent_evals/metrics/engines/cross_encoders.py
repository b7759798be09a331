"""Load cross-encoders through sentence-transformers, one copy of each in a process."""

import sys
import threading
from collections.abc import Sequence
from concurrent.futures import Future
from typing import Any

from agent_evals.core.errors import UsageError, describe

Pair = tuple[str, str]

_loaded: dict[str, "Model"] = {}
_loading = threading.Lock()


class Model:
    def __init__(self, encoder: Any) -> None:
        self._encoder = encoder
        self._running = threading.Lock()  # a fast tokenizer cannot be shared between threads
        self._waiting: list[tuple[Sequence[Pair], Future[dict[Pair, list[float]]]]] = []
        names = encoder.config.id2label
        self.labels = [str(names[index]).lower() for index in sorted(names)]

    def logits(self, pairs: Sequence[Pair]) -> list[list[float]]:
        """Return one row of logits for each pair, in the order of `labels`.

        Whichever thread gets the model next runs all that waits, so cases share their batches.
        """
        if not pairs:
            return []
        done: Future[dict[Pair, list[float]]] = Future()
        self._waiting.append((pairs, done))
        with self._running:
            if not done.done():
                self._run_waiting()
        return [done.result()[pair] for pair in pairs]

    def _run_waiting(self) -> None:
        taken = [self._waiting.pop() for _ in range(len(self._waiting))]
        try:
            rows = self._predict({pair for pairs, _ in taken for pair in pairs})
        except BaseException as error:
            for _, done in taken:
                done.set_exception(error)
        else:
            for _, done in taken:
                done.set_result(rows)

    def _predict(self, pairs: set[Pair]) -> dict[Pair, list[float]]:
        ordered = sorted(pairs, key=lambda pair: (len(pair[0]) + len(pair[1]), pair))
        rows = self._encoder.predict(
            # Half a surrogate pair would make the tokenizer fail, for every case in the batch.
            [tuple(text.encode(errors="replace").decode() for text in pair) for pair in ordered],
            batch_size=4 if self._encoder.device.type == "cpu" else 32,
            activation_fn=lambda logits: logits,
            show_progress_bar=False,
        )
        return dict(zip(ordered, rows.reshape(len(ordered), -1).tolist(), strict=True))


def load(name: str) -> Model:
    """Load the model with this hub name or in this folder, on a GPU if there is one."""
    with _loading:
        if name not in _loaded:
            if sys.stderr.isatty():
                print(f"Loading {name}", file=sys.stderr)
            _loaded[name] = Model(_encoder(name))
        return _loaded[name]


def _encoder(name: str) -> Any:
    try:
        from sentence_transformers import CrossEncoder
    except ImportError as error:
        raise UsageError(
            f"the local engine needs sentence-transformers ({error}); "
            "install it with: pip install 'agent-evals[local]'"
        ) from error
    try:
        return CrossEncoder(name, model_kwargs=in_32_bits_on_a_cpu())
    except Exception as error:
        raise UsageError(f"cannot load the model {name!r}: {describe(error)}") from error


def in_32_bits_on_a_cpu() -> dict[str, str]:
    """Return options that load a model in 32 bits on a CPU, where 16 bits are much slower."""
    from sentence_transformers.util import get_device_name

    return {"dtype": "float32"} if get_device_name() == "cpu" else {}
