"""Readers for photos, array files and named data sets, and the model file."""

from jaxface.io.arrays import read_idx, read_libsvm, read_mat, read_npz
from jaxface.io.dataset import Dataset
from jaxface.io.images import read_image
from jaxface.io.libsvm_model import read_libsvm_model, write_libsvm_model
from jaxface.io.model_file import load, save
from jaxface.io.named import load_mnist, load_orl
from jaxface.io.reading import read, read_folder, read_photos
from jaxface.io.writing import locked

__all__ = [
    "Dataset",
    "load",
    "load_mnist",
    "load_orl",
    "locked",
    "read",
    "read_folder",
    "read_idx",
    "read_image",
    "read_libsvm",
    "read_libsvm_model",
    "read_mat",
    "read_npz",
    "read_photos",
    "save",
    "write_libsvm_model",
]
