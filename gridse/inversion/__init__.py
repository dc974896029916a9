"""Autoinverse: inversion of a learned surrogate, where it can be trusted. Nothing here knows of grids."""

from gridse.inversion.adjoint import UANA, NeuralAdjoint
from gridse.inversion.arrays import Designs
from gridse.inversion.ensemble import Ensemble, single_network
from gridse.inversion.inn import ConditionalINN
from gridse.inversion.inverter import Inverter
from gridse.inversion.mini import MINI
from gridse.inversion.pareto import pareto_front
from gridse.inversion.regularisers import boundary, ink, smoothness
from gridse.inversion.surrogate import Surrogate
from gridse.inversion.tandem import Tandem, UATandem
from gridse.inversion.tuning import tune

__all__ = [
    "MINI",
    "UANA",
    "ConditionalINN",
    "Designs",
    "Ensemble",
    "Inverter",
    "NeuralAdjoint",
    "Surrogate",
    "Tandem",
    "UATandem",
    "boundary",
    "ink",
    "pareto_front",
    "single_network",
    "smoothness",
    "tune",
]
