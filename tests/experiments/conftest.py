import shutil

import pytest

from tests.experiments.office import QUICK, Office


@pytest.fixture
def office(tmp_path):
    return Office(tmp_path / "trial")


@pytest.fixture(scope="session")
def _imitated_once(tmp_path_factory):
    office = Office(tmp_path_factory.mktemp("imitated") / "trial")
    office.experiment().collect()
    office.experiment().imitate(**QUICK)
    return office.folder


@pytest.fixture
def imitated(office, _imitated_once):
    """An office whose experiment is two steps in."""
    shutil.copytree(_imitated_once, office.folder)
    return office
