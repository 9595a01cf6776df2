import pytest

pytest.register_assert_rewrite("tests.soak.books", "tests.soak.clients", "tests.soak.machines")
