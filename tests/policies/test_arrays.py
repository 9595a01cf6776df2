"""State that holds arrays comes back from bytes as it was."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from whonext.policies.arrays import SPARSE_FROM, pack, unpack


@given(
    shape=st.sampled_from([(0, 3), (7,), (SPARSE_FROM - 1,), (SPARSE_FROM,), (3, 301, 11)]),
    dtype=st.sampled_from(["float64", "float32", "int8"]),
    filled=st.sampled_from([0, 0.01, 0.5, 1]),
    seed=st.integers(0, 100),
)
def test_a_table_comes_back_equal_and_can_be_changed(shape, dtype, filled, seed):
    rng = np.random.default_rng(seed)
    table = (rng.uniform(-100, 100, shape) * (rng.random(shape) < filled)).astype(dtype).T
    back = unpack(pack(table), np.ndarray)
    np.testing.assert_array_equal(back, table, strict=True)
    assert back.flags.writeable


def test_the_zeros_of_a_large_table_take_little_room():
    table = np.eye(300)
    assert len(pack(table)) < table.nbytes / 40
