from hypothesis import given
from hypothesis import strategies as st

from whonext.wire.nesting import deeper_than

LEAVES = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=2)
JSON = st.recursive(LEAVES, lambda inner: st.lists(inner) | st.dictionaries(st.text(max_size=2), inner))


def depth_of(value):
    if not isinstance(value, dict | list):
        return 0
    return 1 + max(map(depth_of, value.values() if isinstance(value, dict) else value), default=0)


@given(JSON)
def test_each_object_or_array_is_a_level_even_if_it_is_empty(value):
    depth = depth_of(value)
    assert [deeper_than(limit, value) for limit in range(depth + 2)] == [True] * depth + [False] * 2
