"""Study folders with made-up outcomes, written as a controller and its workers write them."""

import csv
import json
from collections import Counter
from itertools import pairwise

import yaml
from studyctl.reporting import write_report
from studyctl.runtime.control.ledger import Ledger
from studyctl.spec import load_study
from studyctl.spec.files import write_bytes, write_json
from studyctl.spec.records import read_study, write_study
from studyctl.spec.records.amendments import History
from studyctl.spec.records.fingerprints import Fingerprinter
from studyctl.spec.records.paths import StudyPaths

AGENTS = ("player_0", "player_1")
CER = {"cer": {"enabled": True}}


def task(threshold=0.5, comparator=">=", **keys):
    goal = {"formula": "F both_stag", "threshold": threshold, "comparator": comparator}
    objectives = {agent: dict(goal) for agent in AGENTS}
    return {"env": "stag_hunt", "budget": 1024, "objectives": objectives, **keys}


def outcome(*successes, episodes=1000, agents=AGENTS, **keys):
    """An outcome in which the agents' successes overlap as far as they can."""
    counts = dict(zip(agents, successes * (len(agents) // len(successes)), strict=True))
    cuts = sorted({0, episodes, *counts.values()})
    patterns = Counter()
    for low, high in pairwise(cuts):
        patterns["".join(str(int(count > low)) for count in counts.values())] += high - low
    wins = {agent: [0, 10 * count // episodes] for agent, count in counts.items()}
    return {
        "steps": 1024,
        "train_seconds": 2.5,
        "eval_seconds": 0.5,
        "compile_seconds": 1.0,
        "episodes": episodes,
        "mean_length": 20.0,
        "agents": {agent: {"successes": count} for agent, count in counts.items()},
        "patterns": dict(patterns),
        "unseen_propositions": [],
        "flat_potential": [],
        "curve": {"steps": [512, 1024], "episodes": [10, 10], "successes": wins},
        "diagnostics": {agent: {"factual_fraction": 1.0} for agent in agents},
        **keys,
    }


class Folder:
    def __init__(self, root, **keys):
        self.paths = StudyPaths(root / "out")
        self.manifest = root / "study.yaml"
        self.keys = {
            "kind": "temporal",
            "output": str(self.paths.root),
            "seeds": list(range(8)),
            "tasks": {"hunt": task()},
            "variants": {"no_cer": {}, "cer": CER},
            "control": {"variant": "no_cer"},
        }
        self.study = self._load(keys)
        write_study(self.paths, self.study, History())

    def _load(self, keys):
        self.keys = {key: value for key, value in (self.keys | keys).items() if value is not None}
        self.manifest.write_text(yaml.safe_dump(self.keys, sort_keys=False))
        return load_study(self.manifest)

    def amend(self, **keys):
        old, history = read_study(self.paths)
        self.study = self._load(keys)
        write_study(self.paths, self.study, history.amending(old, self.study, after_results=True))

    def complete(self, outcome_of):
        """Give each profile the outcome that the function returns, unless that is None."""
        fingerprint = Fingerprinter()
        for profile in self.study.profiles:
            if (found := outcome_of(profile)) is not None:
                digests = fingerprint(profile).digests
                record = {"id": profile.id, "digests": digests, "outcome": found}
                write_json(self.paths.item(profile.id).result, record, indent=None)
        return self

    def fail(self, item, reason, retry=False):
        ledger = Ledger(self.paths)
        token = ledger.intend("local", [item]).token
        write_bytes(self.paths.item(item).attempt(token).log, b"Traceback")
        ledger.record("settled", token=token, items={item: ["failed", reason]})
        if retry:
            ledger.record("reopened", items=[item])

    def report(self):
        """The summary and the Markdown."""
        report = write_report(self.paths.root)
        summary = json.loads(report.json.read_text(), parse_constant=_refuse)
        assert summary["conclusions"] == report.conclusions
        return summary, report.markdown.read_text()

    def tables(self):
        """The rows of each CSV file, by its name. See also `tidy`."""
        return self._csv("tables")

    def tidy(self):
        return self._csv("tidy")

    def _csv(self, folder):
        files = write_report(self.paths.root, "csv").exports["csv"]
        files = [file for file in files if file.parent.name == folder]
        return {f.stem: list(csv.DictReader(f.read_text().splitlines(True))) for f in files}


def _refuse(constant):
    raise AssertionError(f"{constant} is not strict JSON")


def cer_wins(profile):
    return outcome((400 if profile.variant == "no_cer" else 900) + profile.seed)


RL = {
    "kind": "rl",
    "tasks": {"pole": {"env": "my_game:make_env", "budget": 1024}},
    "variants": {"base": {}, "fast": {"training": {"lr": 0.003}}},
    "varies": ["training.lr"],
    "control": {"variant": "base"},
}


def returns(total, agents=AGENTS):
    """The keys that record a mean return of `total`, of which the first agent earns a quarter."""
    shares = dict(zip(agents, (0.25, 0.75), strict=True))
    by_agent = {a: {"return_mean": total * share, "return_sd": 1.5} for a, share in shares.items()}
    return {"return_mean": total, "return_sd": 2.0, "agents": by_agent}


def rl_outcome(total, **keys):
    """An rl outcome whose training return rises to `total`. No episode ends in its second bin."""
    return {
        "steps": 1024,
        "train_seconds": 2.5,
        "eval_seconds": 0.5,
        "compile_seconds": 1.0,
        "episodes": 1000,
        "mean_length": 20.0,
        "curve": {"steps": [256, 512, 768], "episodes": [4, 0, 2], "returns": [8, 0, 2 * total]},
        "diagnostics": {},
        **returns(total),
        **keys,
    }


def custom(root, variants="ab", **params):
    """A custom study of one metric, whose variants differ in the parameter x."""
    (root / "mine.py").write_text("def main(seed, **params): ...\n")
    metrics = {"score": {"better": "higher"}}
    return Folder(
        root,
        kind="custom",
        tasks={"t": {"function": "mine:main", "params": {"x": 0, **params}, "metrics": metrics}},
        variants={name: {"params": {"x": x}} for x, name in enumerate(variants)},
        varies=["params.x"],
        control="a",
    )
