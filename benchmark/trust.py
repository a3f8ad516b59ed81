"""Run a script's text as a module, and decide whether the one in a run folder may be run."""

import hashlib
import importlib.util
import os
import sys
from pathlib import Path
from types import ModuleType

from .runs import commit_of

RELEASED = Path(__file__).with_name("released.txt")  # the SHA-256 of every earlier version of our scripts
SCRIPTS = ("rs_signpg", "rs_npg", "ppo_baseline", "sarsa_baseline")


def is_known(source: str) -> bool:
    """Whether this script is one of ours, or the user's own: in the working directory, or committed there."""
    installed = [Path(spec.origin) for name in SCRIPTS if (spec := importlib.util.find_spec(name)) and spec.origin]
    files = [path for path in [*installed, *Path().glob("*.py")] if path.name != "script.py" and path.is_file()]
    return (
        hashlib.sha256(source.encode()).hexdigest() in RELEASED.read_text().split()
        or any(path.read_text("utf-8-sig", errors="replace") == source for path in files)
        or bool(commit_of(source.encode()))
    )


def run_as_module(path: Path, source: str, imports_from: Path) -> ModuleType:
    """Unlike an import, this leaves no __pycache__ beside the file, and runs the very text that was checked."""
    name = f"script_{os.urandom(8).hex()}"
    module = sys.modules[name] = ModuleType(name)
    module.__file__ = str(path)
    if str(imports_from) not in sys.path:
        sys.path.append(str(imports_from))
    exec(compile(source, path, "exec"), vars(module))
    return module
