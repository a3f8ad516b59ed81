"""Group one protocol's runs into experiments, and label each by what sets it apart."""

from dataclasses import dataclass

import numpy as np

from .records import Record, labels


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
    records = sorted(records, key=lambda r: (r.name, r.flags, r.key))
    experiments: dict[str, Experiment] = {}
    for record, label in zip(records, labels(records, omit=shared_flags(records))):
        experiment = experiments.setdefault(record.fingerprint, Experiment(label, {}))
        experiment.runs.setdefault(record.env_id, []).append(record)
    return list(experiments.values())


def games_of(experiments: list[Experiment]) -> list[str]:
    return sorted({env_id for experiment in experiments for env_id in experiment.runs})
