"""A synthetic spectral printer: the Yule-Nielsen Neugebauer model, with eight inks of our own making."""

import torch
from torch import Tensor

INKS = ("Y", "LK", "LM", "LC", "LLK", "M", "C", "K")
LIGHT_CYAN = INKS.index("LC")
BANDS_NM = torch.arange(400, 701, 10, dtype=torch.float64)
PAPER, FLARE, YULE_NIELSEN = 0.88, 0.02, 2.0
LIGHT, LIGHTEST = 0.35, 0.12
# From this density of light cyan on, the noisy printer is noisy, and the sparse data has no samples.
CORRUPTED_FROM, NOISE_STD = 0.4, 0.1
INK_CHANCE, TOTAL_INK = 0.5, 2.5


def _bump(centre_nm: float, width_nm: float) -> Tensor:
    return torch.exp(-(((BANDS_NM - centre_nm) / width_nm) ** 2) / 2)


def _densities() -> Tensor:
    yellow, magenta, cyan, black = 1.3 * _bump(430, 40), 1.2 * _bump(540, 40), 1.3 * _bump(630, 60), 1.6 + 0 * BANDS_NM
    return torch.stack([yellow, LIGHT * black, LIGHT * magenta, LIGHT * cyan, LIGHTEST * black, magenta, cyan, black])


DENSITIES = _densities()
OVERPRINTS = ((torch.arange(2 ** len(INKS))[:, None] >> torch.arange(len(INKS))) & 1).double()
PRIMARIES = FLARE + PAPER * 10 ** -(OVERPRINTS @ DENSITIES)


def spectra(coverage: Tensor) -> Tensor:
    """The reflectance in each band. A printer can lay no less ink than none, and no more than all."""
    areas = torch.ones_like(coverage[:, :1])
    for share in coverage.clamp(0, 1).split(1, dim=1):
        areas = torch.cat([areas * (1 - share), areas * share], dim=1)
    return (areas @ PRIMARIES ** (1 / YULE_NIELSEN)) ** YULE_NIELSEN


def noisy_spectra(coverage: Tensor) -> Tensor:
    """The printer whose light cyan is unreliable."""
    clean = spectra(coverage)
    return clean + NOISE_STD * torch.randn_like(clean) * (coverage[:, [LIGHT_CYAN]] >= CORRUPTED_FROM)


def mixtures(count: int, *, is_sparse: bool = False) -> Tensor:
    """A few inks at a time, within a total limit, since even mixtures of all eight are nearly black."""
    coverage = torch.rand(count, len(INKS), dtype=torch.float64) * (torch.rand(count, len(INKS)) < INK_CHANCE)
    coverage[:, LIGHT_CYAN] *= CORRUPTED_FROM if is_sparse else 1
    return coverage / (coverage.sum(dim=1, keepdim=True) / TOTAL_INK).clamp_min(1)


def colours(reflectance: Tensor) -> Tensor:
    """Red, green and blue for a screen, roughly."""
    bands = torch.stack([_bump(610, 30), _bump(545, 30), _bump(450, 25)], dim=1)
    return (reflectance @ (bands / bands.sum(dim=0)) / (PAPER + FLARE)).clamp(0, 1) ** (1 / 2.2)


def painting(side: int) -> Tensor:
    """The spectra of a made-up landscape, row by row. Its sky is mostly light cyan."""
    down, across = torch.meshgrid(*[torch.linspace(0, 1, side, dtype=torch.float64)] * 2, indexing="ij")
    is_land, is_sun = down > 0.62 + 0.1 * torch.sin(7 * across), torch.hypot(down - 0.3, across - 0.7) < 0.16
    inks = {
        "LC": ~is_land * ~is_sun * (0.95 - 0.8 * down),
        "LM": ~is_land * 0.6 * down + 0.3 * is_sun,
        "Y": 0.9 * is_sun + is_land * (0.5 + 0.4 * across),
        "C": is_land * 0.6 * down,
        "LK": is_land * 0.5 * (1 - across),
    }
    return spectra(torch.stack([inks.get(name, 0 * down) for name in INKS], dim=2).flatten(0, 1))
