"""Sorting inside a kernel."""

from gbdt_sk._backends.cpu.runtime.inlining import inline
from gbdt_sk._backends.maths.primitives import lesser
from gbdt_sk._backends.structs import Float64, Int32, Pointer


@inline
def sort_indices(
    keys: Pointer[Float64], indices: Pointer[Int32], spare: Pointer[Int32], count: int
) -> Pointer[Int32]:
    """Merge-sort indices by their keys, stably and NaN last. Return the buffer that has them."""
    width = 1
    while width < count:
        for start in range(0, count, 2 * width):
            middle, stop = lesser(start + width, count), lesser(start + 2 * width, count)
            left, right = start, middle
            while left < middle and right < stop:
                first, second = indices[left], indices[right]
                takes_first = (keys[first] <= keys[second]) | (keys[second] != keys[second])
                spare[left + right - middle] = first if takes_first else second
                left += takes_first
                right += 1 - takes_first
            for rest in range(left, middle):
                spare[rest + stop - middle] = indices[rest]
            for rest in range(right, stop):
                spare[rest] = indices[rest]
        indices, spare, width = spare, indices, 2 * width
    return indices
