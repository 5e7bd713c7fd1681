# Every target makes the environment first, if it is missing or out of date.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
READY := $(VENV)/.ready
export PATH := $(shell cd "$(dir $(VENV))" && pwd)/$(notdir $(VENV))/bin:$(PATH)

.PHONY: install demo test test-clients lint docs

install: $(READY)

$(READY): setup.cfg constraints.txt
	test -x "$(BIN)/pip" || $(PYTHON) -m venv "$(VENV)"
	"$(BIN)/pip" install --quiet --constraint constraints.txt --editable ".[dev]"
	"$(BIN)/python" -m compileall -q parkes_im tasks
	touch $@

demo: $(READY)
	"$(BIN)/python" docs/demo.py

test: $(READY)
	OMP_NUM_THREADS=1 "$(BIN)/pytest" --quiet --numprocesses auto --maxprocesses 4 --dist loadfile

# Other people's programs on our outputs; it installs them under .clients/.
test-clients: $(READY)
	"$(BIN)/pytest" --quiet tests/clients

lint: $(READY)
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/lint-imports" --no-cache
	"$(BIN)/mypy" parkes_im tasks

# docs/tasks.md and parkes_im/cabs.yml
docs: $(READY)
	"$(BIN)/python" -m parkes_im.runtime.reference
