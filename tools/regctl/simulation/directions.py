"""Weight the direction terms that a simulated speaker can use for an offset between two objects."""

import numpy as np

from appliance.core.arrays import Array

CARDINAL_DEGREES = {"right": 0, "below": 90, "left": 180, "above": -90}  # clockwise
DIAGONAL_DEGREES = {"below right": 45, "below left": 135, "above left": -135, "above right": -45}


def compute_direction_weights(offset: Array, diagonal_weight: float = 1.0) -> dict[str, float]:
    """Return a von Mises weight per direction term for the (x, y) `offset`; `diagonal_weight` scales diagonals."""
    angle = np.arctan2(offset[1], offset[0])

    def compute_weight(degrees: int, concentration: float) -> float:
        return float(np.exp(concentration * (np.cos(angle - np.radians(degrees)) - 1)))

    weights = {name: compute_weight(degrees, 5) for name, degrees in CARDINAL_DEGREES.items()}
    return weights | {name: diagonal_weight * compute_weight(degrees, 6) for name, degrees in DIAGONAL_DEGREES.items()}
