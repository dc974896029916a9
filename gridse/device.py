"""The choice of device."""

import numpy as np
import torch

from gridse.errors import InputError

CPU = torch.device("cpu")


def choose_device(device: str | torch.device) -> torch.device:
    """`auto` is CUDA where there is one."""
    if device == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    if str(device).partition(":")[0] not in ("cpu", "cuda"):
        raise InputError(f"the device must be auto, cpu or cuda, not {device!r}")
    if str(device).startswith("cuda") and not torch.cuda.is_available():
        raise InputError("CUDA was asked for, but torch sees no CUDA device; use --device cpu")
    return torch.device(device)


def crossed_rows(first: np.ndarray, second: np.ndarray, device: torch.device) -> np.ndarray:
    """`first @ second.T`, worked out on a device."""
    if device.type == "cpu":
        return first @ second.T
    return (torch.as_tensor(first, device=device) @ torch.as_tensor(second, device=device).T).numpy(force=True)
