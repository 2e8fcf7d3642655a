"""Small, seeded architectures with random weights. `ZOO` maps a name to its builder."""

from zoo import convolutional, library
from zoo.common import liven
from zoo.held_out import MODELS as HELD_OUT

ZOO = convolutional.MODELS | library.MODELS
__all__ = ["HELD_OUT", "ZOO", "liven"]
