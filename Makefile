PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready

.PHONY: run demo test ci-test oldest-test live-test agents-test bench snapshots

run: $(READY)
	@$(BIN)/mellow tui

demo: $(READY)
	@$(BIN)/mellow tui --demo

test: $(READY)
	$(BIN)/pytest -q -n auto --dist worksteal -m "not slow and not live and not agents"

ci-test: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest -q -n auto --dist worksteal -m "slow and not live"

oldest-test: $(READY)
	.ci/oldest

live-test: $(READY)
	@test -n "$(URL)" -a -n "$(MODEL)" || { \
	  echo "Name a model server: make live-test URL=http://127.0.0.1:11434/v1 MODEL=llama3.2"; exit 2; }
	MELLOW_LIVE_URL="$(URL)" MELLOW_LIVE_MODEL="$(MODEL)" $(BIN)/pytest -q -m live

agents-test: $(READY)
	$(BIN)/python -m tests.agents test -q tests/agents $(ARGS)

bench: $(READY)
	$(BIN)/python -m benchmarks $(ARGS)

snapshots: $(READY)
	$(BIN)/pytest -q tests/tui/test_snapshots.py --snapshot-update

$(READY): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and \
	  "Mellow needs Python 3.11 or newer. Name one: make PYTHON=python3.12")'
	@echo "Setting up .venv (about a minute, once)"
	@$(PYTHON) -m venv .venv
	@$(BIN)/pip install -q -c constraints.txt -e ".[dev]"
	@touch $@
