"""The twin's power flow, linearised about one solution. It is the fixed map of the DipDNN."""

import numpy as np
from scipy import sparse

from gridse.network.grid import Grid

# Of the usual branch. The map must be invertible, so no two loads may be joined without impedance.
LEAST_IMPEDANCE_SHARE, LEAST_IMPEDANCE_PU = 1e-3, 1e-8


def linear_equations(grid: Grid, v_pu: np.ndarray, loads: np.ndarray) -> sparse.csr_array:
    """Newton's equations at the buses' voltages `v_pu`, as a matrix that takes a solution to zero.

    Its columns are each bus's change of magnitude, then of angle, then the inputs: the sources' magnitudes, and the P
    and the Q at the buses `loads`.
    """
    count, z_pu = len(v_pu), grid.branches.z_pu
    least_pu = max(LEAST_IMPEDANCE_SHARE * float(np.median(np.abs(z_pu))), LEAST_IMPEDANCE_PU)
    y_pu = grid.admittance(least_pu)
    v, unit, i = (sparse.diags_array(part) for part in (v_pu, np.sign(v_pu), y_pu @ v_pu))
    by_magnitude, by_angle = v @ (y_pu @ unit).conj() + i.conj() @ unit, 1j * v @ (i - y_pu @ v).conj()
    eye = sparse.eye_array(count, format="csc")
    is_fed = sparse.diags_array(~np.isin(np.arange(count), grid.sources) * 1.0)
    fed = is_fed @ sparse.hstack([by_magnitude, by_angle, 0 * eye[:, grid.sources], eye[:, loads], 1j * eye[:, loads]])
    # Each bus's equations are turned and scaled so that its own magnitude and angle have a coefficient of 1.
    own = np.abs(v_pu) * y_pu.diagonal().conj()
    fed = sparse.diags_array(1 / np.where(own == 0, 1, own)) @ fed  # a source's unused phase has no branch
    held = sparse.block_diag([eye - is_fed] * 2), -sparse.eye_array(2 * count, format="csc")[:, grid.sources]
    matrix = sparse.vstack([fed.real, -fed.imag]) + sparse.hstack(
        [*held, sparse.csr_array((2 * count, 2 * len(loads)))]
    )
    matrix = sparse.csr_array(matrix)
    matrix.eliminate_zeros()
    return matrix
