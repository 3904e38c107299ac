from contextlib import closing

import pytest
import yaml
from studyctl.spec.records import read_folder
from support.control import Project, install


class CustomProject(Project):
    def write(self, task=None, **changes):
        task = {"metrics": {"score": {"better": "higher"}}} | (task or {})
        manifest = {"kind": "custom", "output": "out", "seeds": [1, 2], "tasks": {"t": task}}
        (self.root / "study.yaml").write_text(yaml.safe_dump(manifest | changes, sort_keys=False))

    def states(self, variant="default"):
        folder = read_folder(self.out)
        return [folder.states[p.id] for p in folder.study.profiles if p.variant == variant]

    def scores(self, variant="default"):
        return [state.outcome["metrics"]["score"] for state in self.states(variant)]


@pytest.fixture(scope="session")
def site(tmp_path_factory):
    return install(tmp_path_factory.mktemp("site"), toy=False)


@pytest.fixture
def project(tmp_path, site):
    with closing(CustomProject(tmp_path, site)) as project:
        yield project
