PYTHON ?= python3
BIN := .venv/bin

.PHONY: train test lint

# About a minute of SignPG-RS on Asterix
train: .venv/installed
	$(BIN)/python rs_signpg.py --total-timesteps 2e6

test: .venv/installed
	$(BIN)/python -m pytest

lint: .venv/installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

.venv/installed: requirements.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install -r requirements.txt
	touch $@
