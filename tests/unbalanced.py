"""Histories of small three-phase feeders with service transformers, from a dense impedance matrix."""

from dataclasses import dataclass

import numpy as np

TURNS = np.exp(-2j * np.pi / 3 * np.arange(3))
SPAN_Z_PU, MUTUAL_SHARE, TRANSFORMER_Z_PU, SERVICE_Z_PU = 0.03 + 0.06j, 0.4, 0.6 + 0.8j, 0.4 + 0.1j
# The pole that feeds each pole; -1 is the source.
FORK = (-1, 0, 1, 2, 1, 4)


@dataclass(frozen=True)
class Street:
    """The first three meters are the source's. Each pole has a transformer on each phase, with some customers."""

    phases: np.ndarray
    sites: np.ndarray
    poles: np.ndarray
    transformers: np.ndarray
    z_pu: np.ndarray
    """How each meter's voltage follows each one's current."""
    s_mva: np.ndarray
    v_pu: np.ndarray
    vm_pu: np.ndarray
    head_mva: np.ndarray

    @classmethod
    def of(cls, parents=FORK, *, customers=2, hours=1000, std=5e-4, regulated=(), seed=0) -> "Street":
        """On each phase, a tap that acts feeds the `regulated` poles."""
        rng, count = np.random.default_rng(seed), 3 * len(parents) * customers
        transformers = np.r_[[-1] * 3, np.arange(count) // customers]
        poles, phases = transformers // 3, np.r_[0, 1, 2, transformers[3:] % 3]
        paths = np.eye(len(parents) + 1, len(parents))
        for pole, parent in enumerate(parents):
            paths[pole] += paths[parent]
        z_pu = SPAN_Z_PU * paths[poles] @ paths[poles].T * np.where(phases[:, None] == phases, 1, MUTUAL_SHARE)
        z_pu[3:, 3:] += TRANSFORMER_Z_PU * (transformers[3:, None] == transformers[3:]) + SERVICE_Z_PU * np.eye(count)
        own, q_ratio = np.exp(0.35 * rng.standard_normal((2, hours, count + 3)))
        curve = 1 + 0.3 * np.sin(np.arange(hours) * 2 * np.pi / 24)[:, None]
        s_mva = 0.004 * curve * own * (1 + 0.35j * q_ratio) * (poles >= 0)
        v_pu = open_pu = (1.02 + 4e-4 * rng.standard_normal((hours, 1)).cumsum(axis=0)) * TURNS[phases]
        for _ in range(10):
            v_pu = open_pu - (s_mva / v_pu).conj() @ z_pu
        head_mva = (open_pu * s_mva / v_pu) @ (phases[:, None] == np.arange(3))
        if regulated:
            below = np.isin(poles, regulated)
            tops = np.abs(v_pu[:, [np.argmax(below & (phases == phase)) for phase in range(3)]])
            steps = np.round((1 - tops) / 0.00625 + rng.uniform(-1, 1, tops.shape))
            v_pu = v_pu * (1 + 0.00625 * steps[:, phases] * below)
        vm_pu = np.abs(v_pu) + std * rng.standard_normal(v_pu.shape)
        head_mva *= 1 + 0.01 * rng.standard_normal(head_mva.shape)
        return cls(phases, np.r_[0, 0, np.arange(count + 1)], poles, transformers, z_pu, s_mva, v_pu, vm_pu, head_mva)
