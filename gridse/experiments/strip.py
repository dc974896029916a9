"""A synthetic soft robot: a strip of springs, fixed at its foot, whose 40 side edges stretch or shrink.

Nodes come in storeys: three across, then the centres of the two cells above them. That keeps the stiffness banded.
"""

import numpy as np
import torch
from scipy import sparse
from scipy.linalg import solveh_banded
from torch import Tensor

STOREYS, WIDTH, HEIGHT = 20, 0.5, 10.0
LARGEST_ACTUATION = 0.2
# No edge can shrink to nothing, so the simulator holds wilder designs at this.
PHYSICAL_LIMIT = 0.6
SIDE_STIFFNESS = 100.0
NODES, TIP, FIXED_COORDINATES = 5 * STOREYS + 3, 5 * STOREYS + 1, 6
BAND = 14
MAX_STEPS, TOLERANCE, LONGEST_STEP = 100, 1e-6, 0.5
BATCH = 200

_CORNERS = np.array([[5 * s + c, 5 * s + c + 1, 5 * s + c + 6, 5 * s + c + 5] for s in range(STOREYS) for c in (0, 1)])
TRIANGLES = np.array([[cell[i], cell[(i + 1) % 4], cell[0] + 3] for cell in _CORNERS for i in range(4)])
_SIDES = [(5 * storey + side, 5 * storey + side + 5) for side in (0, 2) for storey in range(STOREYS)]
_ALL = {(min(t[i], t[i - 1]), max(t[i], t[i - 1])) for t in TRIANGLES.tolist() for i in range(3)}
# The left side from the foot up, then the right side, then the passive springs.
SPRINGS = np.array(_SIDES + sorted(_ALL - set(_SIDES)))
STIFFNESS = np.where(np.arange(len(SPRINGS)) < len(_SIDES), SIDE_STIFFNESS, 1.0)


def shapes(actuation: Tensor) -> Tensor:
    """The 206 coordinates of least spring energy, x and y of each node in turn."""
    held = actuation.clamp(-PHYSICAL_LIMIT, PHYSICAL_LIMIT).double()
    return torch.cat([torch.tensor(_relaxed(some.numpy())).flatten(1) for some in held.split(BATCH)])


def rest_lengths(actuation: np.ndarray) -> np.ndarray:
    """Each spring's, shape (designs, springs)."""
    at_rest = _bent_beam(np.zeros((1, 2 * STOREYS)))[0]
    lengths = np.linalg.norm(at_rest[SPRINGS[:, 1]] - at_rest[SPRINGS[:, 0]], axis=1)
    return lengths * (1 + np.pad(actuation, ((0, 0), (0, len(SPRINGS) - len(_SIDES)))))


def has_folded(coordinates: Tensor) -> Tensor:
    """Which shapes have a triangle that is turned inside out."""
    a, b, c = coordinates.unflatten(1, (NODES, 2))[:, TRIANGLES].unbind(dim=2)
    return ((b - a)[..., 0] * (c - a)[..., 1] <= (b - a)[..., 1] * (c - a)[..., 0]).any(dim=1)


def _bent_beam(actuation: np.ndarray) -> np.ndarray:
    """A first guess: each storey turns by the difference of its sides."""
    left, right = HEIGHT / STOREYS * (1 + actuation.reshape(-1, 2, STOREYS).swapaxes(0, 1))
    turn_rad = (right - left) / WIDTH
    heading_rad = np.pad(turn_rad.cumsum(axis=1), ((0, 0), (1, 0)))
    rises = 1j * (left + right) / 2 * np.exp(1j * (heading_rad[:, 1:] - turn_rad / 2))
    spine, points = WIDTH / 2 + np.pad(rises.cumsum(axis=1), ((0, 0), (1, 0))), np.empty((len(left), NODES), complex)
    for across in range(3):
        points[:, across::5] = spine + (across - 1) * WIDTH / 2 * np.exp(1j * heading_rad)
    points[:, _CORNERS[:, 0] + 3] = points[:, _CORNERS].mean(axis=2)
    return np.stack([points.real, points.imag], axis=2)


def _relaxed(actuation: np.ndarray) -> np.ndarray:
    """Gauss-Newton. All designs together are one banded system."""
    points, rest, going = _bent_beam(actuation), rest_lengths(actuation), np.arange(len(actuation))
    coordinates = (2 * SPRINGS[:, :, None] + np.arange(2)).reshape(-1, 4)
    low, high = np.triu_indices(4)
    to_band = _summing(
        (coordinates[:, low] * BAND + coordinates[:, high] - coordinates[:, low]).ravel(), 2 * NODES * BAND
    )
    to_forces = _summing(coordinates.ravel(), 2 * NODES)
    for _ in range(MAX_STEPS):
        along = points[going][:, SPRINGS[:, 1]] - points[going][:, SPRINGS[:, 0]]
        lengths = np.linalg.norm(along, axis=2, keepdims=True)
        slopes = np.concatenate([-along, along], axis=2) / lengths
        pulls = STIFFNESS[:, None] * (rest[going, :, None] - lengths) * slopes
        band = (STIFFNESS[:, None] * slopes[..., low] * slopes[..., high]).reshape(len(going), -1) @ to_band
        band = band.reshape(len(going), -1, BAND)[:, FIXED_COORDINATES:].reshape(-1, BAND).T
        band[0] += 1e-9
        forces = (pulls.reshape(len(going), -1) @ to_forces)[:, FIXED_COORDINATES:]
        step = solveh_banded(band, forces.ravel(), lower=True).reshape(len(going), -1, 2)
        longest = np.abs(step).max(axis=(1, 2))
        points[going, FIXED_COORDINATES // 2 :] += step / np.maximum(longest / LONGEST_STEP, 1)[:, None, None]
        if not len(going := going[longest > TOLERANCE]):
            break
    return points


def _summing(places: np.ndarray, size: int) -> sparse.csr_array:
    return sparse.csr_array((np.ones(len(places)), (np.arange(len(places)), places)), shape=(len(places), size))
