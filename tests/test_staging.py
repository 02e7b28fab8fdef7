"""The threads that copy large arrays, with host memory in the place of the GPU's."""

import ctypes
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from trtflow.engine.uploading import Staging

VIEWS = {"whole": lambda array: array, "columns first": np.asfortranarray, "backwards": lambda array: array[::-1]}


def numbered(rows, columns, first=0):
    return np.arange(first, first + rows * columns, dtype=np.int32).reshape(rows, columns)


def arrived(staging, like):
    far = np.full(like.shape, -1, like.dtype)
    staging.upload(ctypes.memmove, far.ctypes.data)
    return far


@settings(derandomize=True, max_examples=30, deadline=None, database=None)
@given(st.integers(1, 37), st.integers(1, 150_001), st.sampled_from(list(VIEWS)), st.booleans())
def test_every_piece_arrives_in_its_place(rows, columns, view, is_ahead):
    array = VIEWS[view](numbered(rows, columns))
    staging = Staging(array, np.empty(array.shape, array.dtype), is_ahead=is_ahead)
    assert np.array_equal(arrived(staging, array), array)


def test_callers_share_the_helpers():
    def send_halves(first):
        halves = [numbered(16, 100_000, first), numbered(16, 100_000, -first)]
        stagings = [Staging(half, np.empty_like(half), is_ahead=bool(at)) for at, half in enumerate(halves)]
        return all(np.array_equal(arrived(staging, half), half) for staging, half in zip(stagings, halves, strict=True))

    with ThreadPoolExecutor(4) as threads:
        assert all(threads.map(send_halves, range(40)))


def test_the_room_can_be_used_again_after_a_stop():
    dropped, room = numbered(64, 100_000), numbered(64, 100_000)
    for first in range(1, 11):
        array = dropped + first
        Staging(dropped, room, is_ahead=True).stop()
        assert np.array_equal(arrived(Staging(array, room, is_ahead=False), array), array)


def test_a_copy_that_fails_is_raised_in_the_caller():
    array, room = numbered(64, 100_000), numbered(64, 100_000)
    room.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        arrived(Staging(array, room, is_ahead=True), array)
