from contextlib import closing

import pytest
from support.cluster import Cluster
from support.control import Project, install


@pytest.fixture(scope="session")
def toy_site(tmp_path_factory):
    return install(tmp_path_factory.mktemp("site"), toy=True)


@pytest.fixture
def project(tmp_path, toy_site):
    with closing(Project(tmp_path, toy_site)) as project:
        yield project


@pytest.fixture(scope="module")
def cluster():
    with closing(Cluster()) as cluster:
        cluster.start()
        yield cluster
