"""The choice of device."""

import torch

from gridse.errors import InputError


def choose_device(device: str | torch.device) -> torch.device:
    """`auto` is CUDA where there is one."""
    if device == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    if str(device).partition(":")[0] not in ("cpu", "cuda"):
        raise InputError(f"the device must be auto, cpu or cuda, not {device!r}")
    if str(device).startswith("cuda") and not torch.cuda.is_available():
        raise InputError("CUDA was asked for, but torch sees no CUDA device; use --device cpu")
    return torch.device(device)
