"""Load cross-encoders through sentence-transformers, one copy of each in a process."""

import sys
import threading
from collections.abc import Sequence
from concurrent.futures import Future
from typing import Any

from agent_evals.core.errors import UsageError, describe

Pair = tuple[str, str]

REMEMBERED = 8192  # pairs; metrics and repeats ask about many of the same

_loaded: dict[str, "Model"] = {}
_loading = threading.Lock()


class Model:
    def __init__(self, encoder: Any) -> None:
        self._encoder = encoder
        self._running = threading.Lock()  # a fast tokenizer cannot be shared between threads
        self._queueing = threading.Lock()
        self._waiting: list[tuple[Sequence[Pair], Future[list[list[float]]]]] = []
        self._known: dict[Pair, list[float]] = {}
        names = encoder.config.id2label
        self.labels = [str(names[index]).lower() for index in sorted(names)]

    def logits(self, pairs: Sequence[Pair]) -> list[list[float]]:
        """Return one row of logits for each pair, in the order of `labels`.

        The pairs of all waiting callers run as one batch. The model runs in a thread of its own,
        so that a caller whose rows are ready does not wait for the next batch.
        """
        known = self._known
        if all(pair in known for pair in pairs):
            return [known[pair] for pair in pairs]
        done: Future[list[list[float]]] = Future()
        with self._queueing:
            if not self._waiting:  # or else a thread is about to take them all
                runner = threading.Thread(target=self._run_waiting, name="agent-evals-model")
                runner.daemon = True
                runner.start()
            self._waiting.append((pairs, done))
        return done.result()

    def _run_waiting(self) -> None:
        with self._running:
            with self._queueing:
                taken, self._waiting = self._waiting, []
            try:
                if new := {p for pairs, _ in taken for p in pairs if p not in self._known}:
                    self._known |= self._predict(new)
            except BaseException as error:
                for _, done in taken:
                    done.set_exception(error)
                return
            for pairs, done in taken:
                done.set_result([self._known[pair] for pair in pairs])
            if len(self._known) > REMEMBERED:
                self._known = dict(list(self._known.items())[-REMEMBERED // 2 :])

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
        encoder = CrossEncoder(name, model_kwargs=in_32_bits_on_a_cpu())
    except Exception as error:
        raise UsageError(f"cannot load the model {name!r}: {describe(error)}") from error
    if encoder.config.model_type == "deberta-v2" and encoder.device.type == "cpu":
        for part in encoder.modules():
            if hasattr(part, "pos_ebd_size"):
                part.register_forward_pre_hook(_only_distances_in_reach, with_kwargs=True)
        if _has_bfloat16():
            encoder.bfloat16()
    return encoder


def _only_distances_in_reach(attention: Any, args: Any, kwargs: dict[str, Any]) -> None:
    """Give a DeBERTa layer the embeddings of only those distances that its tokens have.

    It would work through all 512, which costs more than a short pair does. The result is the same.
    """
    embeddings, distances = kwargs.get("rel_embeddings"), kwargs.get("relative_pos")
    if embeddings is not None and distances is not None:
        zero = len(embeddings) // 2
        reach = attention.pos_ebd_size = min(int(distances.abs().max()) + 1, zero)
        kwargs["rel_embeddings"] = embeddings[zero - reach : zero + reach]


def _has_bfloat16() -> bool:
    """Return whether the CPU multiplies in bfloat16 itself. An older torch cannot tell."""
    import torch

    capabilities = getattr(torch.cpu, "get_capabilities", None)
    return bool(capabilities and capabilities().get("avx512_bf16"))


def in_32_bits_on_a_cpu() -> dict[str, str]:
    """Return options that load a model in 32 bits on a CPU, where float16 is much slower."""
    from sentence_transformers.util import get_device_name

    return {"dtype": "float32"} if get_device_name() == "cpu" else {}
