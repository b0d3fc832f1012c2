"""A coarse map of a picture's edges, which faces that are cropped alike share and others do not."""

import numpy as np

from jaxface.recognizer import similarity

_SIDE, _CELL, _NEIGHBOURHOOD = 32, 4, 7  # in pixels
_FAINT = 0.5  # An edge of fewer grey levels a pixel counts for little.
_AT_ONCE = 256


def _averaging(distances: np.ndarray, reach: float) -> np.ndarray:
    weights = np.clip(reach - np.abs(distances), 0, 1 + reach / 2)
    return (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)


def _resampling(length: int) -> np.ndarray:
    """Returns the matrix [_SIDE, length] that resizes one axis."""
    step = length / _SIDE
    return _averaging(
        (np.arange(_SIDE)[:, None] + 0.5) * step - 0.5 - np.arange(length), max(step, 1)
    )


def _some(crops: np.ndarray) -> np.ndarray:
    levels = crops - crops[:, :1, :1].astype(np.float32)  # A blank then has no edge at all.
    small = _resampling(crops.shape[1]) @ levels @ _resampling(crops.shape[2]).T
    down, across = np.gradient(small, axis=(1, 2))
    strength = np.sqrt(down**2 + across**2)
    blur = _averaging(np.arange(_SIDE)[:, None] - np.arange(_SIDE), _NEIGHBOURHOOD / 2 + 1)
    scale = 1 / ((strength + 1e-3) * (blur @ strength @ blur.T + _FAINT))
    # Doubling an edge's angle makes it the same whichever side is the brighter.
    doubled = np.stack([across**2 - down**2, 2 * across * down], axis=1) * scale[:, None]
    cells = np.repeat(np.eye(_SIDE // _CELL, dtype=np.float32), _CELL, axis=1)
    return similarity.unit((cells @ doubled @ cells.T).reshape(len(crops), -1))


def outlines(crops: np.ndarray) -> np.ndarray:
    """Returns unit vectors [N, 128] from grey crops [N, H, W]; zeros for a blank one."""
    return np.vstack([_some(crops[i : i + _AT_ONCE]) for i in range(0, len(crops), _AT_ONCE)])
