import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from dctgpu.database.records import KeySet

KEYS = st.integers(0, 40) | st.integers(0, 2**64 - 1)  # the small ones repeat


@given(st.lists(st.lists(KEYS)))
def test_a_key_set_behaves_like_a_builtin_set(batches):
    key_set = KeySet()
    reference_set = set()
    for batch in batches:
        expected = []
        for key in batch:
            expected.append(key in reference_set)
            reference_set.add(key)
        assert key_set.add(np.array(batch, np.uint64)).tolist() == expected
