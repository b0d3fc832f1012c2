"""Faces in ordinary photos: finding, aligning and embedding them with two pretrained networks.

`detect`, `align` and `embed` are pure functions of one image, and compose with jit, vmap and grad.
`find` runs them over photos of any size.
"""

from jaxface.faces.alignment import align
from jaxface.faces.boxes import Detections
from jaxface.faces.comparison import Comparison, compare
from jaxface.faces.networks import Networks, load_networks
from jaxface.faces.photos import Faces, find
from jaxface.faces.sface import Embedder, embed
from jaxface.faces.yunet import Detector, detect

__all__ = [
    "Comparison",
    "Detections",
    "Detector",
    "Embedder",
    "Faces",
    "Networks",
    "align",
    "compare",
    "detect",
    "embed",
    "find",
    "load_networks",
]
