"""A tiny file with a huge attribute must not make a rewrite allocate or count up to it."""

import tracemalloc

import pytest

from helpers import build, check

pytestmark = pytest.mark.slow

BIG, PRIME = 2**30, 2**61 - 1


@pytest.mark.parametrize(
    "body",
    [
        f"y = MaxPool<kernel_shape=[{2 * BIG + 1},1], pads=[{BIG},0,{BIG},0]>(x)",
        f"y = MaxPool<kernel_shape=[5,5], strides=[{PRIME},{PRIME}]>(x)",
        f"y = MaxPool<kernel_shape=[1,1], strides=[{PRIME},{PRIME}]>(x)",
        f"y = AveragePool<kernel_shape=[{2**20 + 1},1], pads=[{2**19},0,{2**19},0]>(x)",
        f"y = Conv<strides=[{BIG},{BIG}]>(x, w)",
        f"y = ConvTranspose<dilations=[{2**14},{2**14}], strides=[3,3]>(x, w)",
        'y = Pad<mode="edge">(x, pads)',
    ],
)
def test_check_stays_small(body):
    constants = {"w": (2, 2, 3, 3), "pads": [0, 0, 2**25, 0, 0, 0, 0, 0]}
    used = {name: value for name, value in constants.items() if f", {name})" in body}
    model = build("float[1,2,64,8] x", body, **used)
    check(build("float[1] x", "y = Relu(x)"))  # Imports and tables are not counted.
    tracemalloc.start()
    try:
        findings = check(model).findings
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert findings
    assert peak < 64 << 20
