"""Arguments in the other byte order, as from a FITS file."""

import numpy as np
import pytest

import matrixlog as ml


def test_new_arrays_take_the_byte_order_that_numpy_gives_them(define, outcome):
    f = define("""
        def f(image, weights, counts):
            like, plain = np.zeros_like(image), np.zeros(len(image))
            for i in range(len(image)):
                like[i] = plain[i] = image[i] * weights[i] + counts[i]
            return like, plain, np.roll(counts, 1), counts + 1
        """)

    def make(*dtypes):
        return lambda: [np.arange(5).astype(each) for each in dtypes]

    fast = ml.draft(f, *make(">f4", "f8", "i4")())
    for dtypes in ((">f4", ">f8", "i4"), ("f4", ">f8", "i4"), ("f4", "f8", "i4")):
        assert outcome(f, fast, make(*dtypes)) == "right"
    with pytest.raises(ml.DraftError, match="counts in the machine's byte order"):
        fast(*make("f4", "f8", ">i4")())
