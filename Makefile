PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-slow lint setup

demo: setup
	$(BIN)/seedbed train ppo CartPole-v1 --seeds 32 --steps 500k

test: setup
	$(BIN)/pytest -q -n 2 -m "not slow"

# The manual's examples, each claim's quick run, MuJoCo Warp on the CPU, and twenty kills.
# CI runs all but the kills.
test-slow: setup
	$(BIN)/pytest -q -m slow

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
