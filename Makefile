PYTHON ?= python3
BIN := .venv/bin
COMPILE := $(BIN)/uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate

.PHONY: serve test test-slow test-services drill fuzz benchmarks check format lock

serve: .venv/runtime.installed
	$(BIN)/classifyd serve $(ARGS)

test: .venv/dev.installed
	$(BIN)/pytest --numprocesses 2 --dist loadfile -m "not slow" $(ARGS)

test-slow: .venv/dev.installed
	$(BIN)/pytest --numprocesses 2 --dist loadfile -m slow $(ARGS)

# These two need PostgreSQL, SeaweedFS and the other programs that .ci/run installs.
test-services: .venv/dev.installed .venv/clients/installed .venv/generator/installed
	CLASSIFYD_TEST_SERVICES=1 $(BIN)/pytest $(addprefix tests/,storage registry jobs monitoring/log api services) $(ARGS)

drill: .venv/dev.installed
	$(BIN)/python -m tests.drill $(ARGS)

# Ten minutes for each parser, and then a million generated requests.
fuzz: .venv/dev.installed
	$(BIN)/uv pip install --quiet --python $(BIN)/python atheris==3.0.0
	for target in files rows tensors imports; do $(BIN)/python -m tests.fuzz $$target $(ARGS) || exit; done
	$(BIN)/python -m tests.fuzz.routes

# Needs two idle cores, and Debian's wrk and dataset-fashion-mnist. TELCO is the churn table.
benchmarks: .venv/dev.installed
	$(BIN)/python -m benchmarks.objects $(TELCO) $(ARGS)
	$(BIN)/python -m benchmarks.models $(TELCO) $(ARGS)
	$(BIN)/python -m benchmarks.serving $(ARGS)
	$(BIN)/python -m benchmarks.monitoring $(TELCO) $(ARGS)
	$(BIN)/python -m benchmarks.files $(TELCO)
	$(BIN)/python -m benchmarks.growth
	$(BIN)/python -m benchmarks.access
	$(BIN)/python -m benchmarks.computing $(ARGS)

check: .venv/dev.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: .venv/dev.installed
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

lock: $(BIN)/uv
	$(COMPILE) pyproject.toml -o requirements/runtime.lock $(ARGS)
	$(COMPILE) pyproject.toml --all-extras --group dev -c requirements/runtime.lock -o requirements/dev.lock $(ARGS)
	$(COMPILE) pyproject.toml --extra dask -c requirements/dev.lock -o requirements/dask.lock $(ARGS)
	$(COMPILE) --group clients -o requirements/clients.lock $(ARGS)
	$(COMPILE) --group generator -o requirements/generator.lock $(ARGS)
	$(COMPILE) --group mlserver -o requirements/mlserver.lock $(ARGS)

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet uv==0.13.15

.venv/%.installed: requirements/%.lock pyproject.toml | $(BIN)/uv
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python --requirement $< --editable .
	touch $@

.venv/%/installed: requirements/%.lock | $(BIN)/uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(@D)
	$(BIN)/uv pip install --quiet --python $(@D)/bin/python --requirement $<
	touch $@
