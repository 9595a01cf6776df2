import pytest

from whonext import Chooser


class Site:
    """A fleet of one, on a store of its own."""

    def __init__(self, store, **settings):
        self.store = store
        self.chooser = Chooser("secret-member", ["a", "b"], store=store, seed=0, **settings)

    def did(self, action, score, times=1, state=None):
        """Returns the last choice's id."""
        for _ in range(times):
            id = self.chooser.choose(state, actions=[action]).id
            self.chooser.feedback(id, score)
        return id


@pytest.fixture
def site(tmp_path):
    made = []

    def make(store=None, **settings):
        made.append(Site(store or tmp_path / f"{len(made)}.db", **settings))
        return made[-1]

    yield make
    for each in made:
        each.chooser.close()


@pytest.fixture
def file(tmp_path):
    return tmp_path / "summary.json"


@pytest.fixture
def hub(tmp_path):
    return tmp_path / "central.db"
