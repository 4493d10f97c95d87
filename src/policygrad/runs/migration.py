"""Brings what an earlier format stored up to the present one, as it is read."""

from typing import Any

import numpy as np

from policygrad.backend.processes import Arrays

_FORMAT_1_VARIANCE_FLOOR = np.float32(1e-12)


def upgrade_description(description: dict[str, Any]) -> None:
    if description["format"] == 1 and "spaces" in description:
        description["spaces"] = {**description["spaces"], "skips_normalizer": False}


def upgraded_arrays(arrays: Arrays, stored_format: int) -> Arrays:
    """A policy of format 1 has no `origins` and no `peaks`, and goes on without them."""
    if stored_format > 1:
        return arrays
    upgraded = dict(arrays)
    for name, array in arrays.items():
        if name.endswith("observation_moments.variance"):
            upgraded[name] = array + _FORMAT_1_VARIANCE_FLOOR
        elif name == "open_returns":  # only schedules read these counts, and it had none
            upgraded["optimizer_steps"] = np.zeros(2, np.int32)
        elif name == "collector.seeds":  # a copy was played back from a seed, or not at all
            upgraded["collector.lost"] = array < 0
            upgraded["collector.generators"] = np.zeros((len(array), 0), np.uint8)
    return upgraded
