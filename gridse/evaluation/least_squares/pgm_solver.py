"""power-grid-model's batch estimator, the classical one that we measure against."""

from typing import Any

import numpy as np
import power_grid_model as pgm

from gridse.evaluation.scores import Voltages
from gridse.tables.schema import Deviations
from gridse.tables.snapshots import Snapshots

WATTS_PER_MW = 1e6
IDEAL_SOURCE_VA = 1e20
MAX_ITERATIONS = 100
# Exact readings would make the normal equations singular; their weights only need to be in proportion.
LEAST_STD_SHARE = 1e-2


class Solver:
    """What the balanced and the three-phase estimator share."""

    grid: dict[str, np.ndarray]
    is_symmetric, tolerance_pu = True, 1e-6

    def __init__(self, frequency_hz: float, source_buses: list[str]) -> None:
        self.frequency_hz, self.source_buses, self._ids = frequency_hz, source_buses, 0

    def __call__(self, readings: Snapshots) -> Voltages:
        """By its default method, which is the faster and fails least; Newton-Raphson gets the snapshots that fail."""
        model, update = self.prepare(readings)
        found = self.voltages(model, self.solve(model, update))
        if (failed := np.isnan(found.vm_pu).all(axis=1)).any():
            rest = {kind: array[failed] for kind, array in update.items()}
            again = self.voltages(model, self.solve(model, rest, method="newton_raphson"))
            found.vm_pu[failed], found.va_degree[failed] = again.vm_pu, again.va_degree
        return found

    def prepare(self, readings: Snapshots) -> tuple[pgm.PowerGridModel, dict[str, np.ndarray]]:
        """The model with the sensors that these readings need, and the readings as its batch update."""
        readings = readings.with_default_stds(Deviations(), self.source_buses)
        inputs, update = dict(self.grid), {}
        for kind, (fixed, varying) in self._sensors(readings).items():
            inputs[kind] = self._new(
                kind, len(fixed["measured_object"]), **fixed, **{k: v[0] for k, v in varying.items()}
            )
            update[kind] = pgm.initialize_array("update", kind, (len(readings), len(inputs[kind])))
            for name, values in (varying | {"id": inputs[kind]["id"]}).items():
                update[kind][name] = values
        return pgm.PowerGridModel(inputs, system_frequency=self.frequency_hz), update

    def solve(
        self,
        model: pgm.PowerGridModel,
        update: dict[str, np.ndarray],
        *,
        method: str = "iterative_linear",
        threads: int = 0,
    ) -> Any:
        """The batch estimate, as power-grid-model returns it."""
        return model.calculate_state_estimation(
            symmetric=self.is_symmetric,
            calculation_method=method,
            update_data=update,
            threading=threads,
            max_iterations=MAX_ITERATIONS,
            error_tolerance=self.tolerance_pu,
            output_component_types={"node": ["u_pu", "u_angle"]},
            continue_on_batch_error=True,
        )["node"]

    def voltages(self, model: pgm.PowerGridModel, result: Any) -> Voltages:
        """The result at the wanted nodes; NaN in snapshots that failed, and at nodes that the network lacks."""
        if model.batch_error is not None:
            for values in result.values():
                values[model.batch_error.failed_scenarios] = np.nan
        return self._at_nodes(result["u_pu"], result["u_angle"])

    def _sensors(self, readings: Snapshots) -> dict[str, tuple[dict[str, Any], dict[str, np.ndarray]]]:
        """For each kind of sensor, its fixed attributes, and those that differ by snapshot."""
        raise NotImplementedError

    def _at_nodes(self, vm_pu: np.ndarray, va_rad: np.ndarray) -> Voltages:
        raise NotImplementedError

    @staticmethod
    def _picked(vm_pu: np.ndarray, va_rad: np.ndarray, columns: list[int]) -> Voltages:
        """Column -1 is a node that the network lacks."""
        return Voltages(
            *(np.pad(a, ((0, 0), (0, 1)), constant_values=np.nan)[:, columns] for a in (vm_pu, np.degrees(va_rad)))
        )

    def _new(self, kind: str, count: int, **values: Any) -> np.ndarray:
        array = pgm.initialize_array("input", kind, count)
        array["id"] = self._ids + np.arange(count)
        self._ids += count
        for name, value in values.items():
            array[name] = value
        return array
