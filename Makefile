PYTHON ?= python3
BIN := .venv/bin
# torch's CPU builds. Without this, Linux gets gigabytes of CUDA. For a GPU: make train TORCH=
TORCH ?= --find-links https://download.pytorch.org/whl/cpu/torch/

.PHONY: train test lint

# A few minutes of SignPG-RS on Asterix
train: .venv/installed
	$(BIN)/python rs_signpg.py --total-timesteps 2e6

test: .venv/installed
	$(BIN)/python -m pytest -n 2 --dist worksteal

lint: .venv/installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

.venv/installed: requirements.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --no-deps -c requirements.txt torch $(TORCH)
	$(BIN)/python -m pip install -r requirements.txt
	touch $@

.venv/installed-dev: requirements-dev.txt .venv/installed
	$(BIN)/python -m pip install -r requirements-dev.txt
	touch $@
