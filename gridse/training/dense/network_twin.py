"""The twin of a given network, in the nodes, frames and flows of a model."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

from gridse.estimation.dense.impedance_form import ImpedanceForm
from gridse.estimation.layout import Layout
from gridse.network.arrays import Network
from gridse.training.frames import SHIFT_STEP_RAD


@dataclass(frozen=True)
class Wiring:
    """A network, and a layout with the same nodes. Its methods take that network with any branch figures."""

    network: Network
    layout: Layout

    @cached_property
    def _points(self) -> np.ndarray:
        point = dict(zip(self.network.nodes, self.network.node_points, strict=True))
        return np.array([point[node] for node in self.layout.nodes])

    @cached_property
    def _source_order(self) -> list[int]:
        sources = [self.network.nodes[index] for index in self.network.sources]
        return [sources.index(self.layout.nodes[index]) for index in self.layout.sources]

    @cached_property
    def _point_frames(self) -> np.ndarray:
        """Unit phasors: each point's no-load angle against the first source, to the nearest transformer shift."""
        source_turns = np.exp(1j * (np.angle(self.network.source_v_pu) - np.angle(self.network.source_v_pu[0])))
        no_load_rad = np.angle(self.network.responses(self._points[:0])[0] @ source_turns)
        frames = np.exp(1j * SHIFT_STEP_RAD * np.round(no_load_rad / SHIFT_STEP_RAD))
        frames[self.network.node_points[self.network.sources]] = source_turns
        return frames

    @property
    def frame_rad(self) -> torch.Tensor:
        """Each node's frame."""
        return torch.tensor(np.angle(self._point_frames[self._points]))

    def twin(self, network: Network) -> ImpedanceForm:
        """Its power flow in impedance form."""
        response, node_at = self._response(network), {point: node for node, point in enumerate(self._points)}
        rows, nodes = np.zeros((len(self.layout.flows), response.shape[1]), dtype=complex), []
        for row, flow in zip(rows, self.layout.flows, strict=True):
            if flow.node is None:
                point, admittances = network.line_end(str(flow.line), str(flow.side))
                # A line's open end has no node, and carries no current whatever its voltage.
                nodes.append(node_at.get(point, 0))
                row[:] = admittances @ response
            else:
                nodes.append(self.layout.nodes.index(flow.node))
                point = self._points[nodes[-1]]
                row[:] = -(network.y_pu[[point]] @ response)[0]
                row[len(self.layout.sources) :] -= (
                    self._points[list(self.layout.loads)] == point
                ) * self._point_frames[point]
        at_nodes = self._points[nodes]
        return ImpedanceForm(
            response=torch.view_as_real(torch.tensor((response / self._point_frames[:, None])[self._points])).clone(),
            frame_rad=self.frame_rad,
            loads=torch.tensor(self.layout.loads),
            flow_response=torch.view_as_real(torch.tensor(rows / self._point_frames[at_nodes, None])).clone(),
            flow_nodes=torch.tensor(nodes, dtype=torch.long),
            flow_ka_per_pu=torch.tensor(1 / (math.sqrt(3) * network.base_kv[at_nodes])),
        )

    def point_voltages(self, network: Network) -> np.ndarray:
        """The complex matrix from a drive to each point's voltage, shape (points, inputs)."""
        response = self._response(network)
        return np.hstack([response, 1j * response[:, len(self.layout.sources) :]])

    def node_responses(self, network: Network) -> np.ndarray:
        """How a unit current drawn at each point moves each node's voltage in its frame, shape (points, nodes)."""
        return -(network.responses(np.arange(len(network.base_kv)))[1] / self._point_frames[:, None])[self._points].T

    def _response(self, network: Network) -> np.ndarray:
        driven = self._points[[*self.layout.sources, *self.layout.loads]]
        w, z = network.responses(self._points[list(self.layout.loads)])
        return np.hstack([w[:, self._source_order], -z]) * self._point_frames[driven]
