"""How the tools refuse bad input."""

import contextlib
import io
import sys
from collections.abc import Iterator


class InputError(Exception):
    """Something that the user gave us cannot be used. The message says what, in one line."""


@contextlib.contextmanager
def short_errors() -> Iterator[None]:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name that the terminal cannot show is no error
    try:
        yield
    except (InputError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
    except KeyboardInterrupt:
        sys.exit(130)


def require_at_least(least: int, **flags: float) -> None:
    for name, value in flags.items():
        if not value >= least:
            raise InputError(f"--{name.replace('_', '-')} must be at least {least}, not {value}")
