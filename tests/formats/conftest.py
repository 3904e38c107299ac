import sys
import tarfile
from pathlib import Path

import pytest

ARCHIVES = Path(__file__).parents[1] / "fixtures/format-1"


@pytest.fixture
def released(tmp_path, monkeypatch):
    """`released(name)` unpacks a project of format 1 and gives its folder.

    The manifest is `study.yaml` there, and the study's folder is `exports/NAME`.
    """

    def unpack(name):
        with tarfile.open(ARCHIVES / f"{name}.tar.xz") as archive:
            archive.extractall(tmp_path)
        return tmp_path / name

    monkeypatch.setattr(sys, "path", list(sys.path))
    yield unpack
    # The next test has its own copy of a project's modules, and must not be given these.
    for module in tmp_path.glob("*/*.py"):
        sys.modules.pop(module.stem, None)
