"""Group one protocol's runs into experiments, and label each by what sets it apart."""

from collections import Counter, defaultdict
from dataclasses import dataclass

import numpy as np

from .records import Record


@dataclass
class Experiment:
    label: str
    runs: dict[str, list[Record]]  # by game

    def scores(self, env_id: str, metric: str) -> np.ndarray:
        """One score for each seed that has one."""
        return np.array([run.numbers[metric] for run in self.runs.get(env_id, []) if run.numbers[metric] is not None])


def shared_flags(records: list[Record]) -> list[str]:
    return sorted(set.intersection(*(set(record.flags) for record in records)))


def group(records: list[Record]) -> list[Experiment]:
    runs: dict[str, dict[str, list[Record]]] = defaultdict(lambda: defaultdict(list))
    labels: dict[str, str] = {}
    shared = shared_flags(records)
    for record in sorted(records, key=lambda r: (r.name, r.flags, r.key)):
        runs[record.fingerprint][record.env_id].append(record)
        labels.setdefault(record.fingerprint, " ".join([record.name, *(f for f in record.flags if f not in shared)]))
    uses = Counter(labels.values())  # an edited script keeps its name and flags
    return [
        Experiment(label if uses[label] == 1 else f"{label} [{fingerprint}]", dict(runs[fingerprint]))
        for fingerprint, label in labels.items()
    ]


def games_of(experiments: list[Experiment]) -> list[str]:
    return sorted({env_id for experiment in experiments for env_id in experiment.runs})
