"""Small, seeded architectures with random weights. `ZOO` maps a name to its builder."""

from zoo import blocks, convolutional, held_out, library
from zoo.common import liven

HELD_OUT = held_out.MODELS | blocks.MODELS
ZOO = convolutional.MODELS | library.MODELS
__all__ = ["HELD_OUT", "ZOO", "liven"]
