"""A radix sort as plain loops: a stable counting sort for each byte, from the lowest."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def sort_pairs(keys: Array, payload: Array, bits: int = 32) -> tuple[Array, Array]:
    for shift in range(0, bits, 8):
        mask = (1 << min(8, bits - shift)) - 1
        digits = [ordered(key) >> shift & mask for key in keys]
        keys, payload = sort_by_digit(digits, keys, payload)
    return keys, payload


def argsort(keys: Array) -> Array:
    return sort_pairs(keys, np.arange(len(keys), dtype=np.uint32))[1]


def sort_by_digit(digits: list[int], keys: Array, payload: Array) -> tuple[Array, Array]:
    places = [0] * 256
    for digit in digits:
        places[digit] += 1

    total = 0
    for digit in range(256):
        count = places[digit]
        places[digit] = total
        total += count

    sorted_keys, sorted_payload = np.empty_like(keys), np.empty_like(payload)
    for i, digit in enumerate(digits):
        sorted_keys[places[digit]] = keys[i]
        sorted_payload[places[digit]] = payload[i]
        places[digit] += 1
    return sorted_keys, sorted_payload


def ordered(key: Any) -> int:
    """An unsigned number that orders as `key` does. Zeros are equal, and NaNs equal and last."""
    if isinstance(key, np.uint32):
        return int(key)
    if isinstance(key, np.int32):
        return 2**31 + int(key)
    if key != key:
        return 2**32 - 1
    magnitude = int(abs(key).view(np.uint32))
    return 2**31 - magnitude if key < 0 else 2**31 + magnitude


def first_descending(keys: Array, count: int) -> Array:
    """The indices that put the first `count` keys in falling order, by an insertion sort."""
    order = np.arange(len(keys), dtype=np.uint32)
    for i in range(count):
        place = i
        while place > 0 and keys[order[place - 1]] < keys[i]:
            order[place] = order[place - 1]
            place -= 1
        order[place] = i
    return order


def inputs(rng: np.random.Generator, size: int = 8) -> dict[str, Array]:
    """Keys that repeat, since only equal keys can show an unstable sort."""
    distinct = rng.integers(0, 2**32, size // 3 + 1, np.uint32)
    return {"keys": rng.choice(distinct, size), "payload": rng.standard_normal(size, np.float32)}


def inputs_argsort(rng: np.random.Generator, size: int = 8) -> dict[str, Array]:
    special = [0.0, -0.0, np.inf, -np.inf, np.nan, -np.nan]
    distinct = np.append(rng.standard_normal(size // 3), special).astype(np.float32)
    return {"keys": rng.choice(distinct, size)}


def inputs_first_descending(rng: np.random.Generator, size: int = 8) -> dict[str, Any]:
    """int64 keys of both signs, which repeat in each of their words."""
    high, low = rng.integers(-3, 3, (2, size))
    return {"keys": high * 2**33 + low * 2**20, "count": size - size // 4}
