"""Run a script's text as a module, and decide whether the one in a run folder may be run."""

import hashlib
import sys
from pathlib import Path
from types import ModuleType

from .runs import commit_of

RELEASED = Path(__file__).with_name("released.txt")  # the SHA-256 of every earlier version of our scripts
HOME = Path(__file__).parent.parent  # the checkout, or where the package is installed


def is_known(source: str) -> bool:
    """Whether this script is ours, or the user's own: beside ours, or committed in the repository that holds ours.

    The working directory proves nothing, for it may be the very folder that someone sent.
    """
    return (
        hashlib.sha256(source.encode()).hexdigest() in RELEASED.read_text().split()
        or any(path.read_text("utf-8-sig", errors="replace") == source for path in HOME.glob("*.py"))
        or bool(commit_of(source.encode(), HOME))
    )


def run_as_module(path: Path, source: str) -> ModuleType:
    """Unlike an import, this leaves no __pycache__, and runs the very text that was checked: once for many runs."""
    name = f"script_{hashlib.sha256((path.name + source).encode()).hexdigest()}"
    if name not in sys.modules:
        module = sys.modules[name] = ModuleType(name)
        module.__file__ = str(path)
        try:
            exec(compile(source, path, "exec"), vars(module))
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]
