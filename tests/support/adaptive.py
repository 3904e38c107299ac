"""A custom study whose scores are known in advance, run within the test's process."""

import random
import shutil
from pathlib import Path

import yaml
from studyctl.reporting.analysis import analyse
from studyctl.reporting.judging import Judge
from studyctl.reporting.sections.conclusions import conclude
from studyctl.reporting.summary import summarise
from studyctl.runtime.control.commands import Run, RunOptions
from studyctl.spec import load_study
from studyctl.spec.planning.betting import betting_interval
from studyctl.spec.records import read_folder

SOURCE = """
import os, random

def main(seed, gain=0.0, rate=None, peak=2, task=0):
    if os.path.exists(f"fail-{seed}-{gain}-{rate}"):
        raise RuntimeError("told to fail")
    return {"score": score(seed, gain, rate, peak, task)}

def score(seed, gain=0.0, rate=None, peak=2, task=0):
    noise = random.Random(f"{seed} {gain} {task}").uniform(-0.1, 0.1)
    return round(0.4 + gain + noise - (0 if rate is None else 0.05 * abs(rate - peak)), 6)
"""
exec(SOURCE, _names := {"random": random})
score = _names["score"]


def settling(gain, level=0.05, **params):
    differences = [score(s, gain, **params) - score(s, **params) for s in range(300)]
    return next(n for n in range(1, 300) if betting_interval(differences[:n], -1, 1, level)[0] > 0)


def task(**params):
    metrics = {"score": {"better": "higher", "range": [0, 1]}}
    return {"function": "train:main", "metrics": metrics, "params": params}


class Experiment:
    def __init__(self, root, **keys):
        self.root, self.out = Path(root), Path(root) / "out"
        self.root.mkdir(exist_ok=True)
        (self.root / "train.py").write_text(SOURCE)
        self.keys = {
            "kind": "custom",
            "output": str(self.out),
            "seeds": {"count": 300, "until": "decided"},
            "tasks": {"t": task()},
            "variants": {"base": {}, "good": {"params": {"gain": 0.4}}},
            "varies": ["params.gain"],
            "control": "base",
        }
        self.write(**keys)

    def write(self, **keys):
        self.keys |= keys
        (self.root / "study.yaml").write_text(yaml.safe_dump(self.keys, sort_keys=False))

    def prepared(self, jobs=1, **options):
        study = load_study(self.root / "study.yaml")
        return Run(study, RunOptions(jobs=jobs, **options), Judge(study).score)

    def run(self, **options):
        assert self.prepared(**options).start()
        return self.summary()

    def summary(self):
        analysis = analyse(read_folder(self.out))
        return summarise(analysis, conclude(analysis), [])

    def ran(self, pattern):
        return len(list(self.out.glob(f"{pattern}/seed_*/result.json")))

    def delete(self, pattern):
        shutil.rmtree(next(self.out.glob(pattern)))

    def failing(self, seed, gain, rate=None):
        (mark := self.root / f"fail-{seed}-{gain}-{rate}").touch()
        return mark


def says(summary, words):
    return any(words in sentence for sentence in summary["conclusions"])
