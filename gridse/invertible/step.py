"""One step of Adam, run as it is or replayed as a CUDA graph."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

# A capture needs the libraries' workspaces and Adam's state to exist already.
STEPS_BEFORE_CAPTURE = 3
Shares = Mapping[Any, float]
"""Modules or parameters, each with its share of the rate."""


class Step:
    """Takes the rows of `data` to learn from and the rate, and returns the loss."""

    def __init__(self, parts: Shares, loss: Callable[..., Tensor], data: Sequence[Tensor]) -> None:
        self.loss, self.data = loss, data
        groups = [
            {"params": part.parameters() if isinstance(part, nn.Module) else [part], "share": share}
            for part, share in parts.items()
        ]
        self.optimiser = torch.optim.Adam(groups, betas=(0.9, 0.99), eps=1e-12, fused=True)

    def __call__(self, rows: Tensor, rate: float) -> Tensor:
        for group in self.optimiser.param_groups:
            group["lr"] = rate * group["share"]
        return self._descend(rows)

    def _descend(self, rows: Tensor) -> Tensor:
        self.optimiser.zero_grad()
        loss = self.loss(*(column[rows] for column in self.data))
        loss.backward()
        self.optimiser.step()
        return loss.detach()


class CapturedStep(Step):
    """A step's few hundred small kernels in one launch. The rows and the rate are copied to where the graph reads."""

    def __init__(self, parts: Shares, loss: Callable[..., Tensor], data: Sequence[Tensor]) -> None:
        super().__init__(parts, loss, data)
        self._device, self._taken = data[0].device, 0
        for group in self.optimiser.param_groups:
            group.update(lr=torch.zeros((), device=self._device), capturable=True)
        self._graph, self._stream = torch.cuda.CUDAGraph(), torch.cuda.Stream(self._device)

    def __call__(self, rows: Tensor, rate: float) -> Tensor:
        for group in self.optimiser.param_groups:
            group["lr"].fill_(rate * group["share"])
        self._taken += 1
        with torch.cuda.device(self._device):
            if self._taken <= STEPS_BEFORE_CAPTURE:
                self._stream.wait_stream(torch.cuda.current_stream())
                with torch.cuda.stream(self._stream):
                    loss = self._descend(rows)
                torch.cuda.current_stream().wait_stream(self._stream)
                return loss
            if self._taken == STEPS_BEFORE_CAPTURE + 1:
                self._rows = rows.clone()
                with torch.cuda.graph(self._graph, stream=self._stream):
                    self._loss = self._descend(self._rows)
            self._rows.copy_(rows)
            self._graph.replay()
        return self._loss
