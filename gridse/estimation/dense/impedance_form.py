"""The physics twin: `V = W V_source - Z conj(S/V)`, with the metered flows as further rows.

Each node's phasors are turned by its `frame_rad`, so that transformer shifts and phase offsets drop out and every
voltage lies near the real axis. Powers are in MW and Mvar, which makes Z per unit on 1 MVA.
"""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from gridse.estimation.tensors import Tensors

MAX_STEPS = 500
PATIENT_STEPS = 6
LARGEST_PU = 1e6
WILD_PU = 0.3
TOLERANCE_PU = {torch.float64: 1e-12, torch.float32: 2e-5}


@dataclass(frozen=True, eq=False)
class ImpedanceForm(Tensors):
    """A feeder's power flow in impedance form."""

    response: Tensor
    """[W, -Z] as real and imaginary part, shape (nodes, sources + loads, 2)."""
    frame_rad: Tensor
    loads: Tensor
    flow_response: Tensor
    """The same for each metered flow's current, shape (flows, sources + loads, 2)."""
    flow_nodes: Tensor
    flow_ka_per_pu: Tensor

    @property
    def sources(self) -> int:
        """How many source nodes there are."""
        return self.response.shape[1] - len(self.loads)

    @cached_property
    def to_loads(self) -> Tensor:
        """From a drive to the real and imaginary parts of the load nodes' voltages."""
        return real_form(self.response[self.loads], self.sources)

    @cached_property
    def to_outputs(self) -> Tensor:
        """The same to those of all voltages, and then of the flows' currents."""
        return torch.cat([real_form(part, self.sources) for part in (self.response, self.flow_response)], dim=1)

    def drive(self, x: Tensor, real_pu: Tensor, imag_pu: Tensor) -> Tensor:
        """The source magnitudes and the real and imaginary currents that the inputs draw at these load voltages."""
        source_pu, p_mw, q_mvar = x.split([self.sources, len(self.loads), len(self.loads)], dim=-1)
        squared = torch.addcmul(real_pu * real_pu, imag_pu, imag_pu)
        real, imag = real_pu / squared, imag_pu / squared
        return torch.cat([source_pu, torch.addcmul(p_mw * real, q_mvar, imag), p_mw * imag - q_mvar * real], dim=-1)

    def drive_at(self, x: Tensor, voltages: Tensor) -> Tensor:
        """`drive`, given the magnitudes and angles of all nodes."""
        vm_pu, va_rad = voltages[:, self.loads], voltages[:, len(self.response) + self.loads]
        return self.drive(x, vm_pu * va_rad.cos(), vm_pu * va_rad.sin())

    def solve(self, x: Tensor, drive: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Iterate to the solution's drive, from a first one if given. Also says which snapshots converged."""
        if drive is None:
            drive = torch.cat([x[:, : self.sources], torch.zeros_like(x[:, self.sources :])], dim=1)
        result, solved = torch.empty_like(x), torch.zeros(len(x), dtype=torch.bool, device=x.device)
        rows, v_pu = torch.arange(len(x), device=x.device), drive @ self.to_loads
        last_step = torch.full_like(x[:, 0], torch.inf)
        for count in range(1, MAX_STEPS + 1):
            drive = self.drive(x, *v_pu.chunk(2, dim=1))
            previous, v_pu = v_pu, drive @ self.to_loads
            step = (v_pu - previous).abs_().amax(dim=1)
            converged = step < TOLERANCE_PU[x.dtype]
            # Steps that grow again have passed the point of collapse, and this is as near as a solution gets.
            done = (
                converged | ~(step < last_step * (1.0 if count > PATIENT_STEPS else torch.inf)) | (count == MAX_STEPS)
            )
            last_step = step
            if done.any():
                result[rows[done]], solved[rows[done]] = drive[done], converged[done]
                rows, x, v_pu, last_step = (part[~done] for part in (rows, x, v_pu, last_step))
            if not len(rows):
                break
        return result.nan_to_num_(0.0).clamp_(-LARGEST_PU, LARGEST_PU), solved

    def outputs(self, drive: Tensor) -> Tensor:
        """Magnitudes, angles in each node's frame, and the flows' P, Q and current."""
        nodes, flows = len(self.response), len(self.flow_nodes)
        real, imag, real_i, imag_i = (drive @ self.to_outputs).split([nodes, nodes, flows, flows], dim=1)
        real_v, imag_v = real[:, self.flow_nodes], imag[:, self.flow_nodes]
        p_mw, q_mvar = real_v * real_i + imag_v * imag_i, imag_v * real_i - real_v * imag_i
        i_ka = torch.hypot(real_i, imag_i) * self.flow_ka_per_pu
        return torch.cat(
            [torch.addcmul(real * real, imag, imag).sqrt_(), torch.atan2(imag, real), p_mw, q_mvar, i_ka], dim=1
        )

    def flow_sizes(self, drive: Tensor) -> Tensor:
        """The root mean square of each flow output."""
        return self.outputs(drive)[:, 2 * len(self.response) :].square().mean(dim=0).sqrt()

    def jacobian(self, x: Tensor, scale: Tensor) -> Tensor:
        """How the outputs move with each input at one point, shape (inputs, outputs), by central differences."""
        step = 1e-3 * scale
        up, down = (self.outputs(self.solve(x + sign * torch.diag(step))[0]) for sign in (1, -1))
        return (up - down) / (2 * step[:, None])


def real_form(response: Tensor, sources: int) -> Tensor:
    """A complex response as the real matrix from a drive to [real parts, imaginary parts]."""
    real, imag = response[..., 0].T, response[..., 1].T
    return torch.cat([torch.cat([real, imag], dim=1), torch.cat([-imag[sources:], real[sources:]], dim=1)])


def regressors(drive: Tensor, sources: int) -> tuple[Tensor, Tensor]:
    """What multiplies a response's [real parts, imaginary parts] in the real, and in the imaginary part of its row."""
    real, imag = drive[:, : (drive.shape[1] + sources) // 2], drive[:, (drive.shape[1] + sources) // 2 :]
    imag = torch.cat([torch.zeros_like(drive[:, :sources]), imag], dim=1)
    return torch.cat([real, -imag], dim=1), torch.cat([imag, real], dim=1)


def drive_as_read(twin: ImpedanceForm, x: Tensor, y: Tensor) -> Tensor:
    """Currents at the read voltages, or at the twin's where a reading is absent or wild."""
    nodes, voltages = len(twin.response), y.clone()
    is_usual = ((y[:, twin.loads] - 1).abs() < WILD_PU / 2) & (y[:, nodes + twin.loads].abs() < WILD_PU / 2)
    rows = ~is_usual.all(dim=1)
    modelled = twin.outputs(twin.solve(x[rows])[0])[:, : y.shape[1]]
    voltages[rows] = torch.where((y[rows] - modelled).abs() < WILD_PU, y[rows], modelled)
    return twin.drive_at(x, voltages)


def complex_misfit(read: Tensor, modelled: Tensor) -> Tensor:
    """The residual's real and imaginary parts [pu]. Near the real axis they stand for magnitude and angle."""
    completed = torch.where(read.isnan(), modelled, read)
    difference = torch.polar(*completed.chunk(2, dim=1)) - torch.polar(*modelled.chunk(2, dim=1))
    return torch.cat([difference.real, difference.imag], dim=1).masked_fill(read.isnan(), 0.0)
