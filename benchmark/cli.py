"""How the commands refuse bad input, and end."""

import contextlib
import io
import os
import sys
from collections.abc import Iterator


class InputError(Exception):
    """Something that the user gave us cannot be used. The message says what, in one line."""


@contextlib.contextmanager
def short_errors() -> Iterator[None]:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name that the terminal cannot show is no error
        sys.stdout.reconfigure(errors="backslashreplace", line_buffering=True)
    try:
        yield
    except BrokenPipeError:  # as when piped into head
        os._exit(141)
    except (InputError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
    except KeyboardInterrupt:
        sys.exit(130)


def require_within(least: float, most: float, **flags: float | None) -> None:
    for name, value in flags.items():
        if value is not None and not least <= value <= most:
            raise InputError(f"--{name.replace('_', '-')} must be from {least:,} to {most:,}, not {value}")


def leave_out(what: object, why: str) -> None:
    print(f"left out {what}: {why}", file=sys.stderr)
