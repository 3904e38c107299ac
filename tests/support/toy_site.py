"""The `sitecustomize` of a toy project: every Python process that it starts runs this first.

It points the kinds at the toy runtimes, through `Kind.runtime`, and stands in for the report.
"""

import sys
from dataclasses import replace
from types import SimpleNamespace

from studyctl.spec.kinds import KINDS

for name, toy in {"temporal": "toy_kind", "safety": "toy_kind", "cmr": "toy_cmr"}.items():
    KINDS[name] = replace(KINDS[name], runtime=f"studyctl.runtime.kinds.{toy}")


def write_report(folder, manifest=None):
    with (folder / "summary.md").open("a") as summary:
        summary.write("report;")
    return SimpleNamespace(conclusions=["Nothing follows."], markdown=folder / "summary.md")


sys.modules["studyctl.reporting"] = SimpleNamespace(write_report=write_report)
