"""What a report knows of a run, and its compact form on disk: runs.csv and curves.csv."""

import csv
import io
import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from .cli import InputError
from .published import PUBLISHED

METRICS = ("overall", "last", "eval")
COUNTS = ("seed", "global_step", "capped_episodes", "eval_episodes", "eval_capped_episodes")
CURVE_POINTS = 50
HASHES = ("fingerprint", "script_hash")


@dataclass
class Record:
    NUMBERS: ClassVar = ("global_step", *METRICS, *COUNTS[2:], "seconds")

    name: str  # --exp-name: by default the script's name
    flags: tuple[str, ...]  # "name=value" for each setting that is not the script's default, protocol aside
    fingerprint: str
    script_hash: str  # of the script's text alone
    protocol: str
    env_id: str
    seed: int
    numbers: dict[str, Any]  # a metric is None if no episode finished
    commit: str
    curve: np.ndarray  # rows of step, seconds, return

    @property
    def has_curve(self) -> bool:
        return len(self.curve) == CURVE_POINTS

    @property
    def key(self) -> tuple[str, str, int]:
        return self.fingerprint, self.env_id, self.seed

    @property
    def budget(self) -> tuple[str, ...]:
        """The protocol, and the length of training if it is not the default."""
        return self.protocol, *(flag for flag in self.flags if flag.startswith("total_timesteps="))


RUN_COLUMNS = ("experiment", "protocol", "env_id", "seed", *Record.NUMBERS, "commit", "changed_flags", *HASHES)
CURVE_COLUMNS = ("fingerprint", "env_id", "seed", "global_step", "seconds", "return")
TEXT_COLUMNS = ("experiment", "protocol", "env_id", "commit", "changed_flags", *HASHES)


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Text that does not start with a letter gets an apostrophe, or a spreadsheet would make it a formula or number."""
    text = io.StringIO()
    guarded = ([f"'{x}" if isinstance(x, str) and x and not x[0].isalpha() else x for x in row] for row in rows)
    csv.writer(text, lineterminator="\n").writerows([header, *guarded])
    partial = path.with_suffix(".partial")
    partial.write_text(text.getvalue(), encoding="utf-8", newline="")
    partial.replace(path)


def labels(records: list[Record], omit: Sequence[str] = ()) -> list[str]:
    """Each run's name and changed flags. Where one name covers several versions of a script, its hash follows."""
    versions = Counter(name for name, _ in {(r.name, r.script_hash) for r in records})
    return [
        " ".join([r.name, *(f for f in r.flags if f not in omit), *[f"[{r.script_hash}]"] * (versions[r.name] > 1)])
        for r in records
    ]


def export(records: list[Record], folder: Path) -> None:
    records = sorted(records, key=lambda r: (r.protocol, r.name, r.flags, r.key))
    runs = (
        [label, r.protocol, r.env_id, r.seed]
        + [None if r.numbers[name] is None else round(r.numbers[name], 4) for name in Record.NUMBERS]
        + [r.commit, " ".join(r.flags), r.fingerprint, r.script_hash]
        for r, label in zip(records, labels(records))
    )
    curves = (
        [*r.key, int(step), round(seconds, 2), None if math.isnan(score) else round(score, 2)]
        for r in records
        for step, seconds, score in r.curve.tolist()
    )
    write_csv(folder / "curves.csv", CURVE_COLUMNS, curves)
    write_csv(folder / "runs.csv", RUN_COLUMNS, runs)


def parse_number(column: str, text: str, decimal_comma: bool) -> float | None:
    if not text and column in (*METRICS, "return"):
        return None
    text = re.sub(r"[\s']", "", text)  # digits grouped by spaces or apostrophes
    if column in COUNTS and re.fullmatch(r"\d{1,3}([,.]\d{3})+", text):
        return int(re.sub(r"\D", "", text))
    if decimal_comma:
        text = text.replace(".", "").replace(",", ".")
    elif re.fullmatch(r"\d{1,3}(,\d{3})+\.\d+", text):
        text = text.replace(",", "")
    number = float(text)
    if not math.isfinite(number) or (column in COUNTS and not number.is_integer()):
        raise ValueError(text)
    return int(number) if column in COUNTS else number


def read_rows(path: Path, columns: Sequence[str]) -> Iterator[dict[str, Any]]:
    """The rows of one of our tables, also after a spreadsheet has changed its separators or put a title above it."""
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8: save it as 'CSV UTF-8'") from error
    top = next((i for i, line in enumerate(lines) if re.search(r"(?i)env[_ ]id.*seed|seed.*env[_ ]id", line)), 0)
    delimiter = max(",;\t|", key="".join(lines[top : top + 1]).count)
    header, *rows = list(csv.reader(lines[top:], delimiter=delimiter, skipinitialspace=True)) or [[]]
    header = [name.strip().lower().replace(" ", "_") for name in header]
    if wrong := [name for name in columns if header.count(name) != 1]:
        raise InputError(f"{path} needs exactly one column named {wrong[0]}")
    numeric = [i for i, name in enumerate(header) if name in columns and name not in (*TEXT_COLUMNS, *COUNTS)]
    fractions = "\n".join(row[i].strip() for row in rows for i in numeric if i < len(row))
    decimal_comma = bool(re.search(r"(?m),(\d{1,2}|\d{4,})$", fractions)) and not re.search(
        r"(?m)\.(\d{1,2}|\d{4,})$", fractions
    )

    for line, row in enumerate(rows, start=top + 2):
        if not "".join(row).strip():
            continue
        cells = dict(zip(header, map(str.strip, row)))
        if not cells.keys() >= set(columns) or "".join(row[len(header) :]).strip():
            raise InputError(f"{path}, line {line}: {len(row)} cells under {len(header)} columns")
        parsed: dict[str, Any] = {"line": line}
        for name in columns:
            try:
                text = cells[name].removeprefix("'")
                parsed[name] = text if name in TEXT_COLUMNS else parse_number(name, text, decimal_comma)
            except ValueError as error:
                raise InputError(
                    f"{path}, line {line}: {name} is {cells[name]!r}; write it as a plain number"
                ) from error
        parsed["env_id"] = parsed["env_id"].lower().replace(" ", "_")
        parsed["key"] = parsed["fingerprint"].lower(), parsed["env_id"], parsed["seed"]
        yield parsed


def read_records(path: Path) -> list[Record]:
    """The records in a runs.csv, with their curves if a curves.csv lies beside it."""
    curves = defaultdict(list)
    if path.with_name("curves.csv").exists():
        for row in read_rows(path.with_name("curves.csv"), CURVE_COLUMNS):
            curves[row["key"]].append([row["global_step"], row["seconds"], row["return"]])
    records = []
    for row in read_rows(path, RUN_COLUMNS):
        if row["protocol"].lower() not in PUBLISHED or not all([row["experiment"], *row["key"][:2]]):
            raise InputError(
                f"{path}, line {row['line']}: it needs an experiment, an env_id, a fingerprint and a known protocol"
            )
        records.append(
            Record(
                name=row["experiment"]
                .removesuffix(f" [{row['script_hash']}]")
                .removesuffix(f" {row['changed_flags']}"),
                flags=tuple(row["changed_flags"].split()),
                fingerprint=row["key"][0],
                script_hash=row["script_hash"].lower(),
                protocol=row["protocol"].lower(),
                env_id=row["env_id"],
                seed=row["seed"],
                numbers={name: row[name] for name in Record.NUMBERS},
                commit=row["commit"],
                curve=np.array(sorted(curves[row["key"]], key=lambda point: point[0]), dtype=float).reshape(-1, 3),
            )
        )
    return records
