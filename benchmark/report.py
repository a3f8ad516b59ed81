"""Make tables, curves and statistics from runs.

python -m benchmark.report runs --baselines --out report
"""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import tyro

from .cli import InputError, leave_out, short_errors

if TYPE_CHECKING:  # pandas, SciPy and matplotlib are slow to import, and --help needs none of them
    import pandas as pd

    from .markup import Table

MOST_CURVES = 12


@dataclass
class Args:
    runs: tyro.conf.Positional[list[Path]]  # folders of runs, single runs, or exported records
    out: Path = Path("report")  # where the tables and figures go
    baselines: bool = False  # add this project's published runs: at the defaults, and any as long as yours
    metric: Literal["overall", "last", "eval", "eval_sampled"] | None = None
    """The score that is compared across games. By default eval, or eval_sampled if a run has only that."""
    plot: tuple[str, ...] = ()  # columns of metrics.csv to draw too, such as losses/kl
    unfinished: bool = False  # also draw unfinished runs, which stay out of every table
    export: bool = False  # also add the runs to runs.csv and curves.csv in --out


def make_tables(runs: "pd.DataFrame", metric: str) -> dict[str, "Table"]:
    """By file name. A table without rows has nothing to compare."""
    from . import tables
    from .runs import read_evaluations

    made, evaluations = {}, read_evaluations(runs)
    for protocol, chosen in runs.groupby("protocol"):
        for label in chosen.loc[chosen[metric].isna(), "experiment"].unique():
            leave_out(f"runs of {label} from the comparisons", f"they have no {metric}")
        made[f"{protocol}_scores"] = tables.scores_table(chosen)
        made[f"{protocol}_iqm"] = tables.iqm_table(chosen, metric)
        made[f"{protocol}_improvement"] = tables.improvement_table(chosen, metric)
        made[f"{protocol}_flags"] = tables.flags_table(chosen, metric)
    for protocol in tables.PUBLISHED:
        made[f"{protocol}_evaluations"] = tables.evaluations_table(
            protocol, evaluations[evaluations.protocol == protocol]
        )
    return made


def write_figures(runs: "pd.DataFrame", metric: str, columns: tuple[str, ...], stem: Path) -> None:
    """One protocol's figures."""
    from . import plots, tables
    from .records import CURVE_POINTS

    searches = tables.searches(runs, metric)
    if any(not values.empty for values, _ in searches.values()):
        plots.save(plots.draw_searches(searches), Path(f"{stem}_flags"))
    scores = tables.normalised(runs, metric)
    exported = runs["folder"].isna().groupby(runs["experiment"]).all()  # as the baselines are
    if worst := sorted(scores, key=lambda label: (exported[label], -tables.strength(scores[label])))[MOST_CURVES:]:
        leave_out(f"the curves of {'; '.join(worst)}", f"a figure holds {MOST_CURVES}")
    runs = runs[~runs["experiment"].isin(worst)]
    figures = {axis: (axis, "return") for axis in plots.AXES} | {re.sub(r"\W", "-", x): ("steps", x) for x in columns}
    for name, (axis, column) in figures.items():
        has_it = runs["curve"].map(lambda curve, column=column: column in curve and len(curve) == CURVE_POINTS)
        if not has_it.all() and name != "seconds":
            leave_out(f"{sum(~has_it)} runs from {stem.name}_{name}", f"they have no curve of {column}")
        if has_it.any():
            plots.save(plots.draw_curves(runs[has_it], axis, column), Path(f"{stem}_{name}"))


def report(args: Args) -> None:
    import pandas as pd

    from .records import labelled, shared_flags, write_records
    from .runs import read_runs, with_baselines

    out = args.out.expanduser()
    earlier = [out / "runs.csv"] if args.export and (out / "runs.csv").exists() else []
    own = read_runs([*earlier, *args.runs], args.plot, args.unfinished)
    for column in set(args.plot).difference(*own["curve"]):
        header = next((pd.read_csv(folder / "metrics.csv", nrows=0) for folder in own["folder"].dropna()), "")
        raise InputError(f"--plot: no run folder has a column {column}; the first has {', '.join(header) or 'none'}")
    runs = with_baselines(own) if args.baselines else own
    runs = pd.concat(labelled(chosen, omit=shared_flags(chosen)) for _, chosen in runs.groupby("protocol"))
    finished = runs[runs["finished"]]
    metric = args.metric or ("eval" if finished["eval"].notna().all() else "eval_sampled")
    out.mkdir(parents=True, exist_ok=True)
    if args.export and own["finished"].any():
        write_records(own[own["finished"]], out)
    made = make_tables(finished, metric)
    for name, table in made.items():
        for suffix in ("md", "tex", "csv", "png", "pdf"):  # an earlier report's must not pass for this one's
            (out / f"{name}.{suffix}").unlink(missing_ok=True)
        if table.rows:
            table.write(out / name)
    for protocol, chosen in runs.groupby("protocol"):
        write_figures(chosen, metric, args.plot, out / protocol)
    print(*(table.markdown() for table in made.values() if table.rows), f"{len(runs)} runs reported in {out}", sep="\n")


def main() -> None:
    with short_errors():
        report(tyro.cli(Args, description=__doc__))


if __name__ == "__main__":
    main()
