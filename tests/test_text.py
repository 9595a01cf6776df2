import pytest

from whonext.core.text import sentence


@pytest.mark.parametrize(
    ("words", "said"),
    [("it broke", "It broke."), ("it broke. ", "It broke."), ("why?", "Why?"), ("daily_cap is 0", "daily_cap is 0.")],
)
def test_a_sentence_ends_once(words, said):
    assert sentence(words) == said
