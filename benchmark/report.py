"""Make tables, learning curves and statistics from finished runs.

python -m benchmark.report runs --baselines --out report
"""

import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import tyro

from .cli import InputError, short_errors

if TYPE_CHECKING:
    from .records import Record

BASELINES = Path(__file__).parent / "results"


@dataclass
class Args:
    runs: tyro.conf.Positional[list[Path]]  # folders of runs, single runs, or exported records
    out: Path = Path("report")  # where the tables and figures go
    baselines: bool = False  # add this project's published runs: at the defaults, and any as long as yours
    metric: Literal["overall", "last", "eval"] = "eval"  # the score that is compared across games
    export: bool = False  # also add the runs to runs.csv and curves.csv in --out


def leave_out(what: object, why: str) -> None:
    print(f"left out {what}: {why}", file=sys.stderr)


def find_records(path: Path) -> Iterator["Record"]:
    from .folders import read_run
    from .records import read_records

    if not path.exists():
        raise InputError(f"{path} does not exist")
    if path.is_file() or (path / "runs.csv").exists():
        yield from read_records(path if path.is_file() else path / "runs.csv")
    for config in sorted(path.rglob("config.json")):
        folder = config.parent
        if (folder / "summary.json").exists():
            try:
                yield read_run(folder)
            except (OSError, ValueError, KeyError) as error:
                leave_out(folder, f"damaged ({type(error).__name__}: {error})")
        elif (folder / "script.py").exists():
            leave_out(folder, "unfinished")


def gather(paths: list[Path], baselines: bool = False) -> list["Record"]:
    """Each run once, however many of the paths hold it. Our shorter runs join only runs of their own length."""
    found = [(path, record) for path in paths for record in find_records(path.expanduser())]
    if baselines:
        budgets = {record.budget for _, record in found}
        found += [(BASELINES, ours) for ours in find_records(BASELINES) if not ours.flags or ours.budget in budgets]
    records: dict[tuple[str, str, int], Record] = {}
    for path, record in found:
        kept = records.setdefault(record.key, record)
        if kept is not record:
            kept.commit = kept.commit or record.commit
            leave_out(f"{record.name}, {record.env_id}, seed {record.seed} in {path}", f"a repeat of {kept.name}'s run")
    if not records:
        raise InputError(f"no finished run in {', '.join(map(str, paths)) or 'no path'}")
    return list(records.values())


def report(args: Args) -> None:
    from .curves import write_curves  # pandas, SciPy and matplotlib are slow to import, and --help needs none of them
    from .experiments import group, shared_flags
    from .records import export
    from .tables import improvement_table, iqm_table, scores_table

    out = args.out.expanduser()
    earlier = [out / "runs.csv"] if args.export and (out / "runs.csv").exists() else []
    records = gather([*earlier, *args.runs], args.baselines)
    out.mkdir(parents=True, exist_ok=True)
    if args.export:
        export(gather([*earlier, *args.runs]) if args.baselines else records, out)
    for protocol in sorted({record.protocol for record in records}):
        runs = [record for record in records if record.protocol == protocol]
        experiments = group(runs)
        tables = {
            "scores": scores_table(protocol, experiments, shared_flags(runs)),
            "iqm": iqm_table(protocol, experiments, args.metric),
            "improvement": improvement_table(protocol, experiments, args.metric),
        }
        for name, table in tables.items():
            if table.rows:
                table.write(out / f"{protocol}_{name}")
                print(table.markdown())
            else:  # nothing to compare, so an earlier report's table must not pass for this one's
                if len(experiments) > 1:
                    leave_out(f"{protocol}_{name}", "the experiments have no game in common")
                for suffix in ("md", "tex", "csv"):
                    (out / f"{protocol}_{name}.{suffix}").unlink(missing_ok=True)
        if bare := sum(not run.has_curve for run in runs):
            leave_out(f"the curves of {bare} {protocol} runs", "missing from curves.csv")
        write_curves(experiments, out / protocol)
    print(f"{len(records)} runs reported in {out}")


def main() -> None:
    with short_errors():
        report(tyro.cli(Args, description=__doc__))


if __name__ == "__main__":
    main()
