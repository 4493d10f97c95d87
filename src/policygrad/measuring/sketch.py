"""A count sketch: a long gradient is given random signs, and folded into few coordinates.

That keeps lengths and angles to about 1%, and makes memory follow one gradient.
"""

import math

from array_api_compat import array_namespace

from policygrad.estimators.arrays import Array

MOST_COORDINATES = 16_381  # a prime, so that no layer's rows fold onto each other
FOLDING_BLUR = math.sqrt(2 / MOST_COORDINATES)


def fold(signed: Array, width: int) -> Array:
    """Add up every `width`th entry along the last axis, in any array library."""
    xp, (*rows, size) = array_namespace(signed), signed.shape
    whole, rest = size - size % width, size % width
    sums = xp.sum(xp.reshape(signed[..., :whole], (*rows, whole // width, width)), axis=-2)
    return xp.concat([sums[..., :rest] + signed[..., whole:], sums[..., rest:]], axis=-1)
