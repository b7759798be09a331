"""Load cross-encoders through sentence-transformers, one copy of each in a process."""

import threading
from collections.abc import Sequence
from typing import Any

from agent_evals.core.errors import UsageError, describe

Pair = tuple[str, str]

_loaded: dict[str, "Model"] = {}
_loading = threading.Lock()


class Model:
    def __init__(self, encoder: Any) -> None:
        self._encoder = encoder
        self._lock = threading.Lock()  # a fast tokenizer cannot be shared between threads
        names = encoder.config.id2label
        self.labels = [str(names[index]).lower() for index in sorted(names)]

    def logits(self, pairs: Sequence[Pair]) -> list[list[float]]:
        """One row for each pair, in the order of `labels`."""
        distinct = sorted(dict.fromkeys(pairs), key=lambda pair: len(pair[0]) + len(pair[1]))
        if not distinct:
            return []
        with self._lock:
            rows = self._encoder.predict(
                distinct, batch_size=4, activation_fn=lambda x: x, show_progress_bar=False
            )
        found = dict(zip(distinct, rows.reshape(len(distinct), -1).tolist(), strict=True))
        return [found[pair] for pair in pairs]


def load(name: str) -> Model:
    """The model with this hub name or in this folder, on a GPU if there is one."""
    with _loading:
        if name not in _loaded:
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
        return CrossEncoder(name)
    except Exception as error:
        raise UsageError(f"cannot load the model {name!r}: {describe(error)}") from error
