WANTED := python$(shell cat .python-version)
PYTHON ?= $(shell $(WANTED) -c '' 2>/dev/null && echo $(WANTED) || echo python3)
BIN := .venv/bin

.PHONY: demo test test-all lint

demo: .venv/demo
	$(BIN)/trtflow apply recipes/resnet-50.yaml --allow-unverified

# The tests start thousands of processes, which under PYTHONDONTWRITEBYTECODE would each compile the source.
test test-all: .venv/dev
	$(BIN)/python -m compileall -q trtflow
	$(BIN)/pytest -n auto $(if $(filter test,$@),-m 'not slow')

lint: .venv/dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

# A stamp for each extra, so that pip runs again only when the dependencies change.
.venv/demo .venv/dev: .venv/%: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[$*]'
	touch $@
