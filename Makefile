PYTHON ?= python3
BIN := .venv/bin

.PHONY: bench demo test test-slow lint

demo: .venv/installed
	$(BIN)/agent-evals run examples/support/suite.yaml

test: .venv/installed
	$(BIN)/pytest -q -n auto --maxprocesses 4

test-slow: .venv/extras
	$(BIN)/pytest -q -m slow -n 2 --dist loadfile

bench: .venv/extras
	$(BIN)/pip install --quiet --constraint constraints.txt agentevals pydantic-evals
	$(BIN)/python benchmarks/speed.py

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	$(BIN)/python -m compileall -q agent_evals
	touch $@

# torch goes first, so that a CPU build is taken where there is one.
.venv/extras: .venv/installed
	$(BIN)/pip install --quiet torch==2.13.0
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[deepeval,local,otel,postgres,ragas,ray]' \
		openinference-instrumentation-langchain
	touch $@
