"""Invertible networks as plain torch modules. Nothing here knows of grids."""

from gridse.invertible.autoencoder import Autoencoder
from gridse.invertible.base import TwoWay
from gridse.invertible.coupling import NICE, LeakyCoupling
from gridse.invertible.dipdnn import DipDNN
from gridse.invertible.divergence import DivergenceError, DivergenceWarning
from gridse.invertible.fit import Curve, fit, seeded
from gridse.invertible.iresnet import IResNet
from gridse.invertible.learner import EquationLearner
from gridse.invertible.parallel import ParallelTwin
from gridse.invertible.scores import Errors, errors
from gridse.invertible.search import PAPER_GRID, grid_search
from gridse.invertible.storage import load, save
from gridse.invertible.training import Recipe, train
from gridse.invertible.transform import DipDNNTransform

__all__ = [
    "NICE",
    "PAPER_GRID",
    "Autoencoder",
    "Curve",
    "DipDNN",
    "DipDNNTransform",
    "DivergenceError",
    "DivergenceWarning",
    "EquationLearner",
    "Errors",
    "IResNet",
    "LeakyCoupling",
    "ParallelTwin",
    "Recipe",
    "TwoWay",
    "errors",
    "fit",
    "grid_search",
    "load",
    "save",
    "seeded",
    "train",
]
