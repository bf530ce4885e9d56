PYTHON ?= python3
BIN = .venv/bin
INSTALL = -m pip install --quiet --only-binary :all:

.PHONY: demo test lint parity bench race

demo: .venv-user/has-plot
	.venv-user/bin/python -m numfeat

test: .venv/has-test
	$(BIN)/python -m pytest

lint: .venv/has-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy numfeat

# Needs `octave` on the PATH.
parity: .venv/has-test
	$(BIN)/python matlab_parity/regenerate.py

bench: .venv/has-bench
	$(BIN)/asv machine --yes
	$(BIN)/asv run --python=same

# With these settings glibc keeps freed memory, so no peer pays page faults for its temporaries.
race: export MALLOC_MMAP_MAX_ = 0
race: export MALLOC_TRIM_THRESHOLD_ = 8000000000
race: export MALLOC_ARENA_MAX = 1
race: .venv/has-race
	$(BIN)/python -m benchmarks.race $(ARGS)

# The user's own Python. Outside this directory, .python-version does not select another.
.venv-user/bin/python:
	cd / && $(PYTHON) -m venv "$(CURDIR)/.venv-user"

.venv-user/has-plot: pyproject.toml | .venv-user/bin/python
	.venv-user/bin/python $(INSTALL) --editable ".[plot]"
	touch $@

# The tests need h5py and scikit-image, which have no release for Python 3.15. uv finds or
# downloads the interpreter that .python-version names.
$(BIN)/pip3: | .venv-user/bin/python
	.venv-user/bin/python $(INSTALL) uv
	.venv-user/bin/uv venv --quiet --clear .venv
	$(BIN)/python -m ensurepip >/dev/null

.PRECIOUS: .venv/has-%
.venv/has-%: pyproject.toml | $(BIN)/pip3
	$(BIN)/python $(INSTALL) --editable ".[$*]"
	touch $@
