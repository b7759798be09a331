"""Modules that a release had elsewhere can still be imported from there."""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType

MOVED = {
    "adapters.peers": "adapters.ragas_deepeval",
    "datasets.files": "files.disk",
    "datasets.personal": "language.personal",
    "datasets.yaml_text": "files.yaml_text",
    "evolution.standing": "evolution.candidates",
    "metrics.checks": "metrics.answers.checks",
    "metrics.conversation": "metrics.text.conversation",
    "metrics.json_answer": "metrics.answers.json_answer",
    "metrics.judged": "metrics.text.judged",
    "metrics.loops": "metrics.behaviour.loops",
    "metrics.matching": "metrics.comparing.matching",
    "metrics.pairing": "metrics.comparing.pairing",
    "metrics.pii": "metrics.answers.pii",
    "metrics.rag_answer": "metrics.text.rag_answer",
    "metrics.rag_retrieval": "metrics.text.rag_retrieval",
    "metrics.rule_worker": "metrics.answers.rule_worker",
    "metrics.rules": "metrics.answers.rules",
    "metrics.text.claims": "metrics.engines.claims",
    "metrics.text.cross_encoders": "metrics.engines.cross_encoders",
    "metrics.text.facts": "metrics.engines.facts",
    "metrics.text.framing": "metrics.engines.framing",
    "metrics.text.lexical": "metrics.engines.lexical",
    "metrics.text.local": "metrics.engines.local",
    "metrics.text.mismatches": "metrics.engines.mismatches",
    "metrics.text.scorer": "metrics.engines.protocol",
    "metrics.text.sentences": "language.sentences",
    "metrics.text.sources": "metrics.engines.sources",
    "metrics.text.support": "metrics.engines.support",
    "metrics.text.words": "language.words",
    "metrics.tool_arguments": "metrics.behaviour.tool_arguments",
    "metrics.tools": "metrics.behaviour.tools",
    "metrics.trajectory": "metrics.behaviour.trajectory",
    "runner.attempts": "runner.execution.attempts",
    "runner.baselines": "runner.storage.baselines",
    "runner.cluster": "runner.execution.cluster",
    "runner.doubts": "metrics.answers.prohibitions",
    "runner.editor_schemas": "runner.suites.editor_schemas",
    "runner.engine": "runner.execution.engine",
    "runner.estimate": "runner.planning.estimate",
    "runner.imports": "runner.suites.imports",
    "runner.plan": "runner.planning.plan",
    "runner.rescoring": "runner.planning.rescoring",
    "runner.results": "runner.storage.results",
    "runner.settings": "runner.suites.settings",
    "runner.shards": "runner.storage.shards",
    "runner.store": "runner.storage.store",
    "runner.suite": "runner.suites.suite",
    "runner.table": "runner.storage.table",
    "runner.trials": "runner.planning.trials",
    "runner.writer": "runner.storage.writer",
}
_PACKAGE = "agent_evals."


class MovedModules:
    """An import finder and loader that answers an old path with the module at the new one."""

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        is_moved = name.startswith(_PACKAGE) and name.removeprefix(_PACKAGE) in MOVED
        return ModuleSpec(name, self) if is_moved else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        new_path = MOVED[module.__name__.removeprefix(_PACKAGE)]
        sys.modules[module.__name__] = import_module(_PACKAGE + new_path)
