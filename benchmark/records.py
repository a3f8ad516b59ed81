"""The compact form of runs that `report --export` writes: runs.csv and curves.csv."""

import csv
import io
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from .cli import InputError
from .literature import PUBLISHED

KEY = ["fingerprint", "env_id", "seed"]
METRICS = {"overall": "Overall", "last": "Last", "eval": "Eval", "eval_sampled": "Sampled Eval"}
EVAL_COUNTS = ["eval_episodes", "eval_capped_episodes", "eval_sampled_episodes", "eval_sampled_capped_episodes"]
NUMBERS = ["global_step", *METRICS, "capped_episodes", *EVAL_COUNTS, "seconds"]
WHOLE = ["seed", "global_step", "capped_episodes", *EVAL_COUNTS]
TEXT = ["experiment", "protocol", "env_id", "commit", "changed_flags", "fingerprint", "script_hash"]
RUN_COLUMNS = [*TEXT[:3], "seed", *NUMBERS, *TEXT[3:]]
CURVE_COLUMNS = [*KEY, "global_step", "seconds", "return"]
CURVE_POINTS = 50


def from_format_1(numbers: Any) -> Any:
    """Format 1 had one evaluation, which sampled its actions. Takes a summary, or a table of them."""
    for name in ("eval", *EVAL_COUNTS[:2]):
        numbers[name.replace("eval", "eval_sampled")], numbers[name] = numbers[name], None
    return numbers


def shared_flags(runs: pd.DataFrame) -> list[str]:
    return sorted(set.intersection(*(set(flags.split()) for flags in runs["changed_flags"])))


def labelled(runs: pd.DataFrame, omit: Sequence[str] = ()) -> pd.DataFrame:
    """Add `experiment`: the name and changed flags, and the code's hash where one name covers several versions."""
    flags = runs["changed_flags"].map(lambda flags: "".join(f" {x}" for x in flags.split() if x not in omit))
    versions = runs.groupby("name")["script_hash"].transform("nunique")
    labels = runs["name"] + flags + (" [" + runs["script_hash"] + "]").where(versions > 1, "")
    labels = labels.groupby(runs["fingerprint"]).transform("first")  # one experiment has one label
    is_shared = (
        runs["fingerprint"].groupby([labels, runs["protocol"]]).transform("nunique") > 1
    )  # and one label, one experiment
    return runs.assign(experiment=labels + (" [" + runs["fingerprint"] + "]").where(is_shared, ""))


def write_csv(path: Path, table: pd.DataFrame) -> None:
    """Text that does not start with a letter gets an apostrophe, or a spreadsheet would make it a formula or number."""
    table = table.map(lambda x: f"'{x}" if isinstance(x, str) and x and not x[0].isalpha() else x)
    table = table.astype({name: "Int64" for name in table if name in WHOLE})
    table.to_csv(partial := path.with_suffix(".partial"), index=False, lineterminator="\n")
    partial.replace(path)


def write_records(runs: pd.DataFrame, folder: Path) -> None:
    curves = pd.concat(runs["curve"].tolist(), keys=list(runs[KEY].itertuples(index=False, name=None)), names=KEY)
    write_csv(folder / "curves.csv", curves.reset_index(KEY)[CURVE_COLUMNS].round(2))
    write_csv(folder / "runs.csv", labelled(runs)[RUN_COLUMNS].round(4))


def read_csv(path: Path, columns: Sequence[str]) -> pd.DataFrame:
    """The text in one of our tables, by line number, also after a spreadsheet has saved it in its own style."""
    try:
        lines = path.read_text("utf-8-sig").splitlines(keepends=True)
        top = next((i for i, line in enumerate(lines) if re.search(r"(?i)env[_ ]id", line)), 0)  # below any title
        text = io.StringIO("".join(lines[top:]))
        table = pd.read_csv(text, sep=None, engine="python", dtype=str, na_filter=False, skip_blank_lines=False)
    except (ValueError, csv.Error) as error:
        raise InputError(f"{path} cannot be read as CSV in UTF-8: {error}") from error
    if not isinstance(table.index, pd.RangeIndex):
        raise InputError(f"{path}, line {top + 2}: more cells than columns")
    table = table.fillna("").apply(lambda cells: cells.str.strip().str.removeprefix("'"))
    table.columns, table.index = table.columns.str.strip().str.lower().str.replace(" ", "_"), table.index + top + 2
    if "eval" in table and not table.columns.str.contains("sampled").any():
        table = from_format_1(table.reindex(columns=table.columns.union(EVAL_COUNTS[:2]))).fillna("")
    if wrong := [name for name in columns if list(table).count(name) != 1 or f"{name}.1" in table]:
        raise InputError(f"{path} needs exactly one column named {wrong[0]}")
    return table.loc[(table != "").any(axis=1), list(columns)]


def read_table(path: Path, columns: Sequence[str]) -> pd.DataFrame:
    """One of our tables, with its numbers parsed. A cell that cannot be read is refused with its line."""
    table = read_csv(path, columns)
    fractions = table[[name for name in columns if name not in (*TEXT, *WHOLE)]].stack()
    comma, point = (fractions.str.contains(rf"\{mark}(?:\d\d?|\d{{4,}})$").any() for mark in ",.")
    for name in (name for name in columns if name not in TEXT):
        text = table[name].str.replace(r"[\s']", "", regex=True)  # digits grouped by spaces or apostrophes
        if name in WHOLE:
            text = text.str.replace(r"[,.](?=\d{3}(?:[,.]|$))", "", regex=True)
        if comma and not point:
            text = text.str.replace(".", "").str.replace(",", ".")
        numbers = pd.to_numeric(text.str.replace(r",(?=[\d,]*\d{3}\.)", "", regex=True), errors="coerce")
        is_good = numbers % 1 == 0 if name in WHOLE else numbers.abs() < float("inf")
        for line in table.index[~is_good & ((text != "") | (name not in (*METRICS, *EVAL_COUNTS, "return")))]:
            raise InputError(f"{path}, line {line}: {name} is {table[name][line]!r}; write it as a plain number")
        table[name] = numbers
    for name in table.columns.intersection(["env_id", "protocol", "fingerprint", "script_hash"]):
        table[name] = table[name].str.lower().str.replace(" ", "_")
    return table.astype({"seed": int})


def read_records(path: Path) -> pd.DataFrame:
    """The runs in a runs.csv, with their curves if a curves.csv lies beside it."""
    runs, beside = read_table(path, RUN_COLUMNS), path.with_name("curves.csv")
    for line in runs.index[
        ~runs["protocol"].isin(PUBLISHED) | (runs[["experiment", "script_hash", *KEY]] == "").any(axis=1)
    ]:
        raise InputError(f"{path}, line {line}: it needs an experiment, an env_id, both hashes and a known protocol")
    points = read_table(beside, CURVE_COLUMNS) if beside.exists() else pd.DataFrame(columns=CURVE_COLUMNS)
    points = points.sort_values("global_step")
    rows, points = points.groupby(KEY).indices, points.drop(columns=KEY)
    return runs.assign(
        name=[
            re.sub(r"( \[[0-9a-f]+\])+$", "", run.experiment).removesuffix(f" {run.changed_flags}")
            for run in runs.itertuples()
        ],
        curve=[points.take(rows.get(key, [])).reset_index(drop=True) for key in runs[KEY].itertuples(False, None)],
        settings=[dict(flag.partition("=")[::2] for flag in flags.split()) for flags in runs["changed_flags"]],
        folder=None,
        finished=True,
    )
