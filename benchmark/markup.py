"""One table, as Markdown, LaTeX and CSV. Whatever is in a cell stays text."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from .records import write_csv

LATEX = {character: "\\" + character for character in "#$%&_{}"} | {
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "|": r"\textbar{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "[": "{[}",  # at the start of a row, [ and * would be read as part of the line break before them
    "*": "{*}",
    "±": r"$\pm$",
}


class Figures(NamedTuple):
    """A cell that people read as text, and that CSV spreads over several numeric columns."""

    text: str
    numbers: dict[str, Any]

    def __str__(self) -> str:
        return self.text


@dataclass
class Table:
    caption: str
    rows: list[dict[str, str | Figures]]

    def columns(self) -> list[str]:
        """Those that have something to show."""
        return [name for name in self.rows[0] if any(str(row[name]) for row in self.rows)]

    def cells(self) -> list[list[str]]:
        columns = self.columns()
        return [columns, *([str(row[name]) for name in columns] for row in self.rows)]

    def alignment(self) -> list[str]:
        return ["r" if isinstance(self.rows[0][name], Figures) else "l" for name in self.columns()]

    def markdown(self) -> str:
        header, *body = (f"| {' | '.join(map(escape_markdown, row))} |" for row in self.cells())
        rule = "|" + "".join("---:|" if side == "r" else "---|" for side in self.alignment())
        return "\n".join([escape_markdown(self.caption), "", header, rule, *body, ""])

    def latex(self) -> str:
        escapes = str.maketrans(LATEX)
        header, *body = (" & ".join(cell.translate(escapes) for cell in row) + r" \\" for row in self.cells())
        lines = [r"% Needs \usepackage{booktabs}", r"\begin{table}", r"\centering\small"]
        lines += [
            rf"\caption{{{self.caption.translate(escapes)}}}",
            rf"\begin{{tabular}}{{{''.join(self.alignment())}}}",
        ]
        lines += [r"\toprule", header, r"\midrule", *body, r"\bottomrule", r"\end{tabular}", r"\end{table}", ""]
        return "\n".join(lines)

    def write(self, stem: Path) -> None:
        stem.with_suffix(".md").write_text(self.markdown(), encoding="utf-8")
        stem.with_suffix(".tex").write_text(self.latex(), encoding="utf-8")
        flat: list[dict[str, Any]] = [{} for _ in self.rows]
        for cells, row in zip(flat, self.rows):
            for name, cell in row.items():
                cells |= cell.numbers if isinstance(cell, Figures) else {name.lower().replace(" ", "_"): cell}
        write_csv(stem.with_suffix(".csv"), pd.DataFrame(flat, dtype=object))


def escape_markdown(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~$]", r"\\\g<0>", text)
