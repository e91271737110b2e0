import gc
import weakref

import numpy as np

from evobatch.numerics.jit import jit_alloc


@jit_alloc
def grow_buffer(pair, buffer):
    while len(buffer) < len(pair[0]):
        buffer = np.zeros(2 * len(buffer))
    return pair[1], buffer


@jit_alloc
def forward_arguments(first, second):
    return grow_buffer((first, second), second)


def test_arguments_live_as_long_as_they_are_used_and_no_longer():
    first, second = np.ones(5), np.arange(2.0)
    weak_references = [weakref.ref(first), weakref.ref(second)]
    same, grown = forward_arguments(first, second)
    del first, second
    gc.collect()
    assert [reference() is None for reference in weak_references] == [True, False]
    assert (same.tolist(), grown.tolist()) == ([0, 1], [0] * 8)
    del same
    assert weak_references[1]() is None
