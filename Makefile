PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-slow test-cluster test-gpu leaderboard lint setup

demo: setup
	$(BIN)/seedbed train ppo CartPole-v1 --seeds 32 --steps 500k

test: setup
	$(BIN)/pytest -q -n 2 -m "not (slow or cluster or gpu)"

# The manual's examples, each claim's quick run, the costliest tests, MuJoCo Warp
# on the CPU, and twenty kills.
# CI leaves out those marked long.
test-slow: setup
	$(BIN)/pytest -q -m slow

# Ray and torchrun, in a network namespace that has only loopback. It needs Linux and iproute2.
test-cluster: setup
	unshare --map-root-user --net sh -c 'ip link set lo up && $(BIN)/pytest -q -n 2 tests/cluster'

# Without Warp it tests the learner alone. RUN=python3 uses another environment than .venv.
RUN ?= $(BIN)/python
test-gpu: $(if $(filter file,$(origin RUN)),setup)
	PYTHONPATH=src $(RUN) -m pytest -q tests/gpu

# The page in results/, and the same runs as the package's baselines.
leaderboard: setup
	$(BIN)/seedbed bench leaderboard --out results
	mv results/baselines.json.gz experiments/readers/

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

setup: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -c constraints.txt torch==2.13.0
	$(BIN)/pip install --quiet -c constraints.txt -e '.[dev]'
	touch $@
