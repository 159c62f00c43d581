PYTHON ?= python3
UV := .tools/bin/uv
BIN := .venv/bin
DATABASE_TESTS := tests/api tests/ingest tests/security tests/services tests/store
GENERATOR := .venv/generator/bin/openapi-python-client

# uv installs no bytecode, so with this set each process would compile all that it imports.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: setup demo test test-install lint openapi reference bench

$(UV):
	$(PYTHON) -m venv .tools
	.tools/bin/pip install --quiet "uv>=0.14"

setup: $(UV)
	$(UV) sync --quiet --locked --inexact --python .tools/bin/python

demo: setup
	$(BIN)/simfuse serve --demo --data .demo

# In an environment of its own, as it would hold back our httpx and typer.
$(GENERATOR): | setup
	$(UV) venv --quiet --clear --python .tools/bin/python .venv/generator
	$(UV) pip install --quiet --python .venv/generator openapi-python-client==0.29.1

test: setup $(GENERATOR)
	$(BIN)/pytest --numprocesses 2 --dist loadfile
	$(BIN)/pytest --numprocesses 2 --dist loadfile --database postgresql $(DATABASE_TESTS)

test-install: setup
	$(BIN)/pytest --numprocesses 2 -m install tests/production/test_install.py

lint: setup
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

openapi: setup
	$(BIN)/python -m simfuse.api > docs/openapi.json

reference: setup
	$(BIN)/python -m tests.docs.generate_reference > docs/reference.md

bench: setup
	$(UV) sync --quiet --locked --group bench
	$(BIN)/python -m benchmarks $(ONLY)
