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

# The GPU's tests, then its benchmark. Without Warp, a tensor env stands in for the simulators.
# RUN=python3 uses another environment than .venv, in which seedbed need not be installed.
RUN ?= $(BIN)/python
DEVICE ?= cuda
STEPS ?= 262144
test-gpu: export PYTHONPATH := $(CURDIR)/src
test-gpu: $(if $(filter file,$(origin RUN)),setup)
	SEEDBED_TEST_DEVICE=$(DEVICE) $(RUN) -m pytest -q tests/gpu
	$(RUN) -m seedbed bench device --device $(DEVICE) --steps $(STEPS)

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
