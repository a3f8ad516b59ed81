import signal
import sys

import pytest
import torch


@pytest.fixture(autouse=True)
def seeded_torch():
    torch.set_num_threads(1)
    torch.manual_seed(0)


@pytest.fixture
def command(monkeypatch, capsys):
    """Call a main() as the shell would, and return its exit code, output and errors."""

    def call(module, *words):
        monkeypatch.setattr(sys, "argv", [module.__name__, *map(str, words)])
        capsys.readouterr()
        interrupt = signal.getsignal(signal.SIGINT)
        try:
            module.main()
            code = 0
        except SystemExit as stop:
            code = stop.code or 0
        signal.signal(signal.SIGINT, interrupt)
        out, err = capsys.readouterr()
        return (1, out, err + code + "\n") if isinstance(code, str) else (code, out, err)

    return call
