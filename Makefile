PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/uv pip install --quiet
QUICK := -q -n auto --maxprocesses 4 --dist worksteal

# The tests start many processes, and without a bytecode cache each would compile its imports anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: bench demo test test-lowest test-slow lint

demo: .venv/installed
	$(BIN)/agent-evals run examples/support/suite.yaml

test: .venv/installed
	$(BIN)/pytest $(QUICK) -m 'not slow and not lengthy'

test-lowest: .venv/lowest/installed
	.venv/lowest/bin/pytest $(QUICK) -m 'not slow and not lengthy'

test-slow: .venv/extras .venv/server/installed
	$(BIN)/pytest -q -m 'slow or lengthy' -n 3 --dist loadfile --durations 10

bench: .venv/extras
	$(INSTALL) --python .venv --constraint constraints.txt agentevals pydantic-evals
	$(BIN)/python benchmarks/speed.py

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt uv
	$(INSTALL) --python .venv --constraint constraints.txt --editable '.[dev]'
	touch $@

.venv/lowest/installed: pyproject.toml constraints-lowest.txt
	$(PYTHON) -m venv .venv/lowest
	.venv/lowest/bin/pip install --quiet --no-compile --constraint constraints-lowest.txt \
		--editable '.[test]'
	touch $@

# torch goes first, so that a CPU build is taken where there is one.
.venv/extras: .venv/installed
	$(BIN)/pip install --quiet --no-compile torch==2.13.0
	$(INSTALL) --python .venv --constraint constraints.txt \
		--editable '.[deepeval,local,ragas,ray]' openinference-instrumentation-langchain
	touch $@

# The LangGraph server needs an older OpenTelemetry than the rest, so it has its own environment.
.venv/server/installed: constraints.txt | .venv/installed
	$(PYTHON) -m venv .venv/server
	grep -v '^opentelemetry' constraints.txt > .venv/server/constraints.txt
	$(INSTALL) --python .venv/server --constraint .venv/server/constraints.txt \
		'langgraph-cli[inmem]' langchain langchain-openai deepagents langgraph-supervisor langgraph-swarm
	touch $@
