PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist worksteal

# The demo keeps its dataset, agent and results in one directory, away from your own.
DEMO := cd build/demo && MINARI_DATASETS_PATH=datasets ../../$(BIN)/benchbags
DEMO_DATASET := local/hopper/uniform10-10k-v0

.PHONY: install demo lint test test-slow docs release-data gpu-check gpu-results

install: .venv/with-test

# `.venv/with-EXTRA` marks an installed extra. From Python 3.13 on, dm_control needs the second command.
.venv/with-%: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(INSTALL) --editable ".[$*]"
	$(INSTALL) --no-deps dm_control
	touch $@

demo: .venv/with-train build/demo/my_agent.py
	$(DEMO) make-dataset --task hopper --noise uniform --epsilon 0.1 --steps 10k
	$(DEMO) eval bc-large mixture-bc my_agent --dataset $(DEMO_DATASET) --fresh
	$(DEMO) leaderboard $(DEMO_DATASET)

build/demo/my_agent.py: | .venv/with-train
	mkdir -p build/demo
	$(DEMO) new-agent my_agent

lint: .venv/with-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test: lint
	$(PYTEST) -m "not slow"

test-slow: .venv/with-test
	$(PYTEST) -m slow

docs: .venv/with-test
	$(BIN)/mkdocs build

release-data: .venv/with-train
	$(BIN)/python scripts/release_data.py build/data

gpu-check: .venv/with-test .venv/with-benchmarks
	$(BIN)/python benchmarks/gpu_check.py

gpu-results: .venv/with-train
	$(BIN)/python scripts/gpu_results.py $(if $(MINUTES),--minutes $(MINUTES))
