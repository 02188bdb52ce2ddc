import numpy as np
import pytest

from vinpaint.utils.hashing import compute_content_digest


def test_different_values_have_different_digests():
    zeros = np.zeros(4, np.float32)
    values = [zeros, zeros.reshape(2, 2), zeros.view(np.int32), zeros[:0], [zeros], [[1], 2], [[1, 2]], [1, 2], [12]]
    values += ["1", 1, 1.0, None, range(1), {"a": 1}, [["a", 1]]]
    assert len(set(map(compute_content_digest, values))) == len(values)


def test_memory_layout_and_scalar_type_do_not_change_the_digest():
    array = np.arange(6).reshape(2, 3)
    assert compute_content_digest([array.T, np.int64(3)]) == compute_content_digest([array.T.copy(), 3])


def test_value_without_a_stable_encoding_is_rejected():
    with pytest.raises(TypeError, match="object"):
        compute_content_digest([object()])
