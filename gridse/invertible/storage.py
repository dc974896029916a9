"""Save and load the invertible models."""

from collections.abc import Callable
from os import PathLike
from typing import Any

from torch import Tensor

from gridse.errors import InputError
from gridse.invertible.autoencoder import Autoencoder
from gridse.invertible.base import TwoWay
from gridse.invertible.coupling import NICE, LeakyCoupling
from gridse.invertible.dipdnn import DipDNN
from gridse.invertible.iresnet import IResNet
from gridse.invertible.learner import EquationLearner
from gridse.invertible.module_file import read_module, write_module
from gridse.invertible.narrow import NarrowDipDNN
from gridse.invertible.parallel import ParallelTwin

KEY, FORMAT_VERSION = "gridse.invertible", 2
KINDS = {
    kind.__name__: kind for kind in (Autoencoder, DipDNN, EquationLearner, IResNet, LeakyCoupling, NarrowDipDNN, NICE)
}
Physics = Callable[[Tensor], Tensor] | None


def save(model: TwoWay, path: str | PathLike[str]) -> None:
    """Write the file, whole or not at all. Of a known physical form it holds the parameters, never the code."""
    write_module(model, path, KEY, _described(model), FORMAT_VERSION)


def load(path: str | PathLike[str], physics: Physics = None) -> TwoWay:
    """Open a model on the CPU. A twin with a known form needs that `physics` again."""
    return read_module(path, KEY, lambda described: _built(described, physics), FORMAT_VERSION)


def _described(model: TwoWay) -> dict[str, Any]:
    if isinstance(model, ParallelTwin):
        physics = _described(model.physics) if isinstance(model.physics, EquationLearner) else None
        return {"kind": "ParallelTwin", "network": _described(model.network), "physics": physics}
    if KINDS.get(type(model).__name__) is not type(model):
        raise ValueError(f"a {type(model).__name__} could not be built again; save its state_dict instead")
    return {"kind": type(model).__name__, "options": model.options}


def _built(described: dict[str, Any], physics: Physics = None) -> Any:
    if described["kind"] == "DipDNN":
        described["options"].setdefault("rounded", False)  # format 1 had only sharp corners
    if described["kind"] != "ParallelTwin":
        return KINDS[described["kind"]](**described["options"])
    if described["physics"] is None and physics is None:
        raise InputError("this twin has a known physical form, which a file cannot hold; pass it as `physics`")
    return ParallelTwin(_built(described["network"]), _built(described["physics"]) if described["physics"] else physics)
