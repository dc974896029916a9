"""What the reports call each method of results.json, and what it is."""

from typing import NamedTuple


class Method(NamedTuple):
    """In a reader's words."""

    name: str
    meaning: str


METHODS = {
    "refined": Method(
        "gridse", "The default: it weighs every reading on the twin. The DipDNN predicts taps and unmetered loads."
    ),
    "analytic": Method(
        "DipDNN inverse",
        "The DipDNN's closed-form inverse alone. It also learned the twin's power flows at higher loads.",
    ),
    "twin": Method("twin", "The power flow of the learned physical model alone."),
    "untaught": Method(
        "plain DipDNN", "One that is trained on the history's estimated voltages alone, without the twin's power flows."
    ),
    "regression": Method("regression", "Ridge regression from the powers to those same voltages."),
    "readings-regression": Method(
        "regression on all readings",
        "Ridge regression on every reading that gridse got, and with --live on the time too.",
    ),
    "mlp": Method("MLP", "Two hidden layers of 256 on top of the regression from the powers."),
    "wls": Method(
        "least squares",
        "Weighted least squares (power-grid-model), given the network; in a simulation, the true one. "
        "It gets gridse's readings except currents, transformers' flows and a source's own P and Q.",
    ),
    "wls-wrong-network": Method(
        "least squares on a wrong network", "The same, with each line's impedance off by up to 30%."
    ),
}
