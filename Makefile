PYTHON ?= python3
# Twice the cores of a small machine, since tests often wait for a timer, a disk or a process.
WORKERS ?= 4
BIN := .venv/bin
PIP_INSTALL := -m pip install --quiet --disable-pip-version-check
INSTALL := $(BIN)/python $(PIP_INSTALL) -c constraints.txt
LOWEST := .cache/lowest
LOWEST_TESTS := tests/config tests/effects tests/gates tests/routes tests/replay/test_command.py \
  tests/gateway/test_codings.py tests/gateway/test_forwarding.py tests/gateway/test_limits.py \
  tests/gateway/test_signing.py tests/gateway/test_web_proxy.py \
  tests/review/test_access.py tests/store/test_formats.py tests/tenants/test_spans.py \
  tests/test_prices.py tests/test_redaction.py tests/test_tokens.py

export PATH := $(CURDIR)/$(BIN):$(PATH):$(CURDIR)/.cache/tools/bin

.PHONY: run test lint bench test-quick test-lowest test-clients test-model test-faults pin dev vocabulary

run: .venv/.product
	$(BIN)/mayday serve $(ARGS)

test: dev
	$(BIN)/pytest -n $(WORKERS) --dist worksteal -m "not cli_clients and not real_model" $(ARGS)

# The tests that need no socket, store, browser or other process.
test-quick: .venv/.dev vocabulary
	$(BIN)/pytest -q -n 2 --dist worksteal -m "quick and not real_model" $(ARGS)

# The tests that use each library most, on the lowest versions that pyproject.toml allows.
test-lowest: dev $(LOWEST)/.installed
	$(LOWEST)/bin/pytest -n 2 -k "not fuzz" $(LOWEST_TESTS) $(ARGS)

lint: .venv/.dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy --strict
	$(BIN)/lint-imports

bench: dev
	TIKTOKEN_CACHE_DIR=$(CURDIR)/.cache/tiktoken $(BIN)/python -m benchmarks.speed $(ARGS)

# Other people's programs run in a network namespace that has only loopback.
test-clients: dev
	scripts/install-clients
	PATH="$$PATH:/usr/sbin:/sbin" unshare --map-root-user --net sh -c 'ip link set lo up && exec "$$@"' - \
	  $(BIN)/pytest -m cli_clients tests/cli_clients $(ARGS)

# A real small model, served by llama.cpp. The first run downloads both.
test-model: dev
	PYTHON=$(PYTHON) scripts/install-model
	$(BIN)/pytest -s -m real_model tests/real_model $(ARGS)

test-faults: dev
	MAYDAY_FAULT_SECONDS=$${MAYDAY_FAULT_SECONDS:-120} $(BIN)/pytest -s tests/faults $(ARGS)

# After adding or upgrading a package in .venv.
pin:
	{ echo '# The versions that Mayday is tested with. `make pin` writes this file.'; \
	  $(BIN)/python -m pip list --format=freeze --exclude mayday-proxy \
	    --exclude setuptools --exclude uv --disable-pip-version-check; } > constraints.txt

dev: .venv/.dev vocabulary
	scripts/install-tools

vocabulary: .venv/.dev
	$(BIN)/python scripts/fetch_vocabulary.py .cache/tiktoken

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Mayday needs Python 3.11 or newer: try make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(INSTALL) --upgrade pip

.venv/.product: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) -e .
	@touch $@

.venv/.dev: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) -e '.[dev]'
	@touch $@ .venv/.product

$(LOWEST)/.installed: pyproject.toml constraints.txt scripts/lowest_versions.py | $(BIN)/python
	$(BIN)/python -m venv --clear $(LOWEST)
	$(BIN)/python scripts/lowest_versions.py > $(LOWEST)/constraints.txt
	$(LOWEST)/bin/python $(PIP_INSTALL) -c $(LOWEST)/constraints.txt -e '.[aws,otel]' \
	  $$(grep -iE '^(hypothesis|jsonschema|pytest.*|trustme)==' constraints.txt)
	@touch $@
