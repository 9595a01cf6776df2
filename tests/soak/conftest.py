import pytest

HELPERS = ("app", "books", "clients", "machines", "protocols", "stages")
pytest.register_assert_rewrite(*(f"tests.soak.{name}" for name in HELPERS))
