"""The public picture sets, from a file or through scikit-learn, and networks of one size for them."""

import tempfile
import zipfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gridse.errors import InputError, require
from gridse.experiments.sizes import models
from gridse.invertible import NICE, Autoencoder, IResNet

MAX_BYTES = 2**30
# Two blocks, and rivals as shallow, since a picture is wide.
IMAGE_MODELS = models(
    2, {"autoencoder": partial(Autoencoder, depth=1), "NICE": NICE, "i-ResNet": partial(IResNet, blocks=2)}
)


def digits(path: Path | None) -> Tensor:
    """MNIST's training pictures, shape (pictures, 28, 28), from 0 to 1."""
    if path is not None:
        return _pictures(_arrays(path, "x_train")[0], 28, path)
    bunch = _fetched("MNIST", lambda sets: sets.fetch_openml("mnist_784", version=1, as_frame=False, n_retries=1))
    return _pictures(bunch.data[:60_000], 28, "MNIST")


def faces(path: Path | None) -> tuple[Tensor, Tensor]:
    """The Olivetti faces, shape (pictures, 64, 64), from 0 to 1, and whose each is."""
    if path is not None:
        images, people = _arrays(path, "images", "target")
    else:
        # The fetcher's own cache is a pickle, so it gets an empty folder each time.
        with tempfile.TemporaryDirectory() as folder:
            bunch = _fetched(
                "the Olivetti faces", lambda sets: sets.fetch_olivetti_faces(data_home=folder, n_retries=1)
            )
        images, people = bunch.images, bunch.target
    pictures = _pictures(images, 64, path)
    if people.size != len(pictures):
        raise InputError(f"{path} has {len(pictures)} images, but {people.size} entries in `target`")
    return pictures, torch.tensor(np.unique(people.ravel(), return_inverse=True)[1])


def _fetched(name: str, fetch: Callable[[Any], Any]) -> Any:
    require("sklearn", "experiments", f"Without --data FILE, fetching {name}")
    from sklearn import datasets

    try:
        return fetch(datasets)
    except OSError as error:
        raise InputError(f"{name} could not be downloaded ({error}); offline, give an .npz file with --data") from error


def _arrays(path: Path, *names: str) -> list[np.ndarray]:
    if not zipfile.is_zipfile(path):
        raise InputError(f"{path} is not an .npz file" if path.is_file() else f"there is no file at {path}")
    try:
        with np.load(path) as file:
            if sum(entry.file_size for entry in file.zip.infolist()) > MAX_BYTES:
                raise InputError(f"{path} unpacks to more than the limit of {MAX_BYTES // 2**20:,} MB")
            if absent := [name for name in names if name not in file]:
                raise InputError(f"{path} lacks the array {', '.join(absent)}; it has {', '.join(file) or 'none'}")
            return [file[name] for name in names]
    except InputError:
        raise
    except (ValueError, OSError, zipfile.BadZipFile) as error:
        raise InputError(f"{path} is damaged, or holds Python objects ({error})") from error


def _pictures(values: np.ndarray, side: int, source: object) -> Tensor:
    """Square or flat, in bytes or from 0 to 1."""
    is_shaped = values.ndim > 1 and len(values) and np.prod(values.shape[1:]) == side * side
    if not is_shaped or values.dtype.kind not in "uif" or not 0 <= values.min() <= values.max() <= 255:
        raise InputError(f"{source} must hold pictures of {side} x {side} numbers from 0 to 255, or from 0 to 1")
    return torch.tensor(values.astype(np.float32)).reshape(-1, side, side) / (255 if values.max() > 1 else 1)
