"""A model as one safetensors file: tensors by part, and the rest as JSON in its metadata."""

import hashlib
import json
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from gridse.errors import InputError
from gridse.estimation.analytic_inverse import AnalyticInverse, Spread
from gridse.estimation.dense.forward import Forward
from gridse.estimation.dense.impedance_form import ImpedanceForm
from gridse.estimation.dense.model import Model
from gridse.estimation.dense.sensitivity import Sensitivity
from gridse.estimation.dense.twin import DenseTwin
from gridse.estimation.dense.uncertainty import ModelError
from gridse.estimation.envelope import Envelope
from gridse.estimation.layout import Layout
from gridse.estimation.learned import Learned
from gridse.estimation.prior import Prior
from gridse.estimation.trust import Trust
from gridse.files import atomic
from gridse.invertible import DipDNN, seeded
from gridse.tables.schema import Channel, Node
from gridse.tables.weeks import Span

FORMAT_VERSION = 1
MODEL_PARTS: dict[str, Any] = {
    "twin": ImpedanceForm,
    "prior": Prior,
    "sensitivity": Sensitivity,
    "error": ModelError,
    "trust": Trust,
}


def write_model(learned: Learned, path: str | PathLike[str]) -> None:
    """Write the file, whole or not at all."""
    twin = learned.model
    assert isinstance(twin, DenseTwin)
    parts = {name: getattr(twin.parts, name).tensors() for name in MODEL_PARTS} | {
        "spread": learned.spread.tensors(),
        "forward": twin.forward.tensors() | {"twin_weight": torch.tensor(learned.twin_weight, dtype=torch.float64)},
        "envelope": twin.envelope.tensors(),
        "dipdnn": learned.dipdnn.state_dict(),
    }
    tensors = {
        f"{part}.{name}": tensor.clone(memory_format=torch.contiguous_format)
        for part, named in parts.items()
        for name, tensor in named.items()
    }
    layout = learned.layout
    header = {
        "format_version": FORMAT_VERSION,
        "layout": {name: getattr(layout, name) for name in ("nodes", "sources", "loads", "flows", "channels")},
        "span": [learned.span.first.isoformat(), learned.span.last.isoformat()],
        "notes": learned.notes,
        "sha256": _digest(tensors),
    }
    with atomic(Path(path)) as scratch:
        # One metadata key, since safetensors writes several in no fixed order.
        scratch.write_bytes(save(tensors, metadata={"gridse": json.dumps(header)}))


def read_model(path: str | PathLike[str]) -> Learned:
    """Read the file, or say what is wrong with it."""
    if not Path(path).is_file():
        raise InputError(f"there is no model file at {path}")
    try:
        with safe_open(path, framework="pt") as file:
            text = (file.metadata() or {}).get("gridse")
            if text is None:
                raise InputError(f"{path} is a safetensors file, but not a gridse model")
            header = json.loads(text)
            if header["format_version"] > FORMAT_VERSION:
                raise InputError(
                    f"{path} has format version {header['format_version']}, which is newer than the version "
                    f"{FORMAT_VERSION} that this gridse reads; upgrade gridse"
                )
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
        if header["sha256"] != _digest(tensors):
            raise InputError(f"{path} is damaged: its contents do not match their checksum")
        return _assemble(header, tensors)
    except InputError:
        raise
    except (SafetensorError, OSError) as error:
        raise InputError(f"{path} is truncated, or is not a gridse model file ({error})") from error
    except (KeyError, TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{path} is a damaged gridse model ({type(error).__name__}: {error})") from error


def _assemble(header: dict[str, Any], tensors: dict[str, Tensor]) -> Learned:
    def part(prefix: str) -> dict[str, Tensor]:
        return {name.removeprefix(f"{prefix}."): t for name, t in tensors.items() if name.startswith(f"{prefix}.")}

    stored = header["layout"]
    layout = Layout(
        nodes=tuple(Node._make(node) for node in stored["nodes"]),
        sources=tuple(stored["sources"]),
        loads=tuple(stored["loads"]),
        flows=tuple(Channel._make(flow) for flow in stored["flows"]),
        channels=tuple(Channel._make(channel) for channel in stored["channels"]),
    )
    layers, features = tensors["dipdnn.layers.bias"].shape
    with seeded(0):
        dipdnn = DipDNN(features, blocks=layers // 2, slope=header["notes"]["settings"]["slope"]).double()
    dipdnn.load_state_dict(part("dipdnn"))
    span = Span(pd.Timestamp(header["span"][0]), pd.Timestamp(header["span"][1]))
    spread, forward = Spread(**part("spread")), part("forward")
    twin_weight = float(forward.pop("twin_weight"))
    physics: dict[str, Any] = {name: kind(**part(name)) for name, kind in MODEL_PARTS.items()}
    model = Model(**physics, inverse=AnalyticInverse.of(dipdnn, spread))
    twin = DenseTwin(layout, model, Forward(**forward), Envelope(**part("envelope")))
    return Learned(layout, twin, dipdnn, spread, twin_weight, span, header["notes"])


def _digest(tensors: dict[str, Tensor]) -> str:
    digest = hashlib.sha256()
    for name in sorted(tensors):
        digest.update(tensors[name].numpy().tobytes())
    return digest.hexdigest()
