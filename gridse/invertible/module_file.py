"""A torch module as one safetensors file, with its architecture as JSON in the metadata."""

import json
from collections.abc import Callable
from os import PathLike
from pathlib import Path
from typing import Any, TypeVar

from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import nn

from gridse.errors import InputError
from gridse.files import atomic
from gridse.invertible.fit import seeded

Module = TypeVar("Module", bound=nn.Module)


def write_module(
    module: nn.Module, path: str | PathLike[str], key: str, architecture: dict[str, Any], version: int = 1
) -> None:
    """Write the file, whole or not at all. `key` names the library that can open it, and `version` its format."""
    tensors = {name: tensor.cpu().contiguous().clone() for name, tensor in module.state_dict().items()}
    header = {"format_version": version, "model": architecture}
    with atomic(Path(path)) as scratch:
        scratch.write_bytes(save(tensors, metadata={key: json.dumps(header)}))


def read_module(
    path: str | PathLike[str], key: str, build: Callable[[dict[str, Any]], Module], newest: int = 1
) -> Module:
    """Build the architecture and fill it, or say what is wrong with the file."""
    try:
        with safe_open(path, framework="pt") as file:
            header = json.loads((file.metadata() or {})[key])
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        if header["format_version"] > newest:
            raise InputError(f"{path} has a newer format version than this gridse reads; upgrade gridse")
        with seeded(0):
            module = build(header["model"])
        module.to(next(tensor.dtype for tensor in tensors.values() if tensor.is_floating_point()))
        module.load_state_dict(tensors)
    except InputError:
        raise
    except (SafetensorError, OSError, KeyError, TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{path} is not a model of {key} ({type(error).__name__}: {error})") from error
    return module.eval()
