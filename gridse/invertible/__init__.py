"""Invertible networks as plain torch modules. Nothing here knows of grids."""

from gridse.invertible.affine import Affine
from gridse.invertible.dipdnn import DipDNN
from gridse.invertible.fit import Curve, fit

__all__ = ["Affine", "Curve", "DipDNN", "fit"]
