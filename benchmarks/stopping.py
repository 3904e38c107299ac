"""Where simulated studies with `until: decided` stop, and how many profiles they run in vain.

Each has two arms whose scores lie in [0, 1] with a standard deviation of 0.1, and 8 workers.
"""

import argparse
from collections import Counter
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from studyctl.spec import load_study
from studyctl.spec.planning.adaptive.waves import Waves
from studyctl.spec.planning.betting import Shown, shown_by_count
from tabulate import tabulate

CAP, WORKERS = 1000, 8
CASES = ((0.3, None), (0.1, None), (0.05, None), (0.0, 0.05), (0.0, None))  # advantage and margin
MANIFEST = """
kind: custom
seeds: {count: %d, until: decided}
tasks: {t: {function: a:b, metrics: {score: {better: higher, range: [0, 1]}}}}
variants: {base: {}, other: {params: {x: 1}}}
varies: [x]
control: base
families: {margin: %s}
"""


def rows(studies: int, manifest: Path) -> Iterator[list[object]]:
    rng = np.random.default_rng(0)
    for advantage, margin in CASES:
        manifest.write_text(MANIFEST % (CAP, margin or "null"))
        study, needed, vain, endings = load_study(manifest), [], [], Counter[str]()
        for _ in range(studies):
            scores = rng.normal([[0.35], [0.35 + advantage]], 0.1, (2, CAP)).clip(0, 1)
            by_id = dict(zip((p.id for p in study.profiles), scores.flat, strict=True))
            waves, ran = Waves(study, {}), 0
            while wave := waves.due(WORKERS):  # each runs in full, which wastes the most
                ran += len(wave)
                for item in wave:
                    waves.record(item, Fraction(by_id[item]))
            needed.append(seeds := CAP - len(waves.not_needed()) // 2)
            vain.append(ran / 2 - seeds)
            differences = (scores[1] - scores[0])[:seeds]
            endings[Shown(shown_by_count(differences, 0.05, 1, margin)[-1]).name.lower()] += 1
        ends = ", ".join(f"{count} {name}" for name, count in endings.most_common())
        yield [advantage, margin, ends, np.median(needed), max(needed), np.median(vain)]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=200)
    headers = ("Advantage", "Margin", "Shown", "Median seeds", "Most seeds", "Median in vain")
    with TemporaryDirectory() as folder:
        print(tabulate(rows(parser.parse_args().studies, Path(folder, "study.yaml")), headers))
