import pytest

from whonext.core.text import money, sentence, told_apart


@pytest.mark.parametrize(
    ("words", "said"),
    [("it broke", "It broke."), ("it broke. ", "It broke."), ("why?", "Why?"), ("daily_cap is 0", "daily_cap is 0.")],
)
def test_a_sentence_ends_once(words, said):
    assert sentence(words) == said


@pytest.mark.parametrize(
    ("values", "written"),
    [
        ([0.0012345678, 0.4987654321, 12345.678], ["0.00123", "0.499", "12,346"]),
        ([0.49991234, 0.50012345], ["0.4999", "0.5001"]),
        ([1_700_000_000.0, 999.96, -2.0], ["1,700,000,000", "1,000", "-2"]),
    ],
)
def test_the_ends_of_ranges_have_the_digits_that_tell_them_apart(values, written):
    assert [*told_apart(values).values()] == written


@pytest.mark.parametrize(
    ("amount", "said"), [(3.795, "$3.80"), (0.01275, "$0.0128"), (-1.005, "-$1.01"), (0.125 + 1, "$1.13"), (2, "$2.00")]
)
def test_half_a_cent_is_rounded_up_as_in_the_dashboard(amount, said):
    assert money(amount) == said
