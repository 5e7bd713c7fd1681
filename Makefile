# Every target makes the environment first, if it is missing or out of date.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
READY := $(VENV)/.ready
export PATH := $(shell cd "$(dir $(VENV))" && pwd)/$(notdir $(VENV))/bin:$(PATH)

.PHONY: install demo test test-clients test-lowest lint docs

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

# The tests with the oldest libraries that setup.cfg allows, in an environment of their own.
# TESTS= narrows them, and TORCH=2.13.0 takes that PyTorch instead of the oldest, which may be several GB.
LOWEST := .venv-lowest
test-lowest:
	$(PYTHON) -m venv $(LOWEST)
	sed -n '/^install_requires/,/^dev =/s/^ *\([a-z0-9_-]*\)>=\([0-9.]*\).*/\1==\2/p' setup.cfg \
		$(if $(TORCH),| sed 's/^torch==.*/torch==$(TORCH)/') > $(LOWEST)/constraints.txt
	$(LOWEST)/bin/pip install --quiet --no-compile --only-binary :all: --constraint $(LOWEST)/constraints.txt \
		--editable ".[cluster]" pytest hypothesis psutil pyyaml
	PATH="$(abspath $(LOWEST))/bin:$$PATH" OMP_NUM_THREADS=1 $(LOWEST)/bin/pytest --quiet $(TESTS)

lint: $(READY)
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/lint-imports" --no-cache
	"$(BIN)/mypy" parkes_im tasks

# docs/tasks.md and parkes_im/cabs.yml
docs: $(READY)
	"$(BIN)/python" -m parkes_im.cli.reference
