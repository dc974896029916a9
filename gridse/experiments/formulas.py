"""The formulas of the symbolic experiment. In each, the first variable is the one to recover."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from inspect import signature

import torch
from torch import Tensor, cos, exp, sin, sqrt


@dataclass(frozen=True)
class Formula:
    """A function, and each variable's range. The last range serves for all further variables."""

    name: str
    function: Callable[..., Tensor]
    ranges: tuple[tuple[float, float], ...] = ((1, 5),)

    @property
    def variables(self) -> list[str]:
        """Their names."""
        return list(signature(self.function).parameters)

    def draw(self, count: int, *, stretch: float = 1.0) -> Tensor:
        """Uniform points. `stretch` widens each range at its upper end."""
        ranges = [self.ranges[min(index, len(self.ranges) - 1)] for index in range(len(self.variables))]
        low, high = torch.tensor(ranges, dtype=torch.float64).T
        return low + stretch * (high - low) * torch.rand(count, len(ranges), dtype=torch.float64)

    def outputs(self, x: Tensor, noise: float = 0.0) -> Tensor:
        """The value, with this share of noise, and then the other variables, which make the problem square."""
        value = self.function(*x.T)
        return torch.cat([(value * (1 + noise * torch.randn_like(value)))[:, None], x[:, 1:]], dim=1)


NEAR, FAR = (1, 2), (3, 4)
# Numbered as in "AI Feynman: a Physics-Inspired Method for Symbolic Regression", with its ranges.
FEYNMAN = (
    Formula("I.14.4", lambda x, k: k * x**2 / 2),
    Formula("II.3.24", lambda r, power: power / (4 * math.pi * r**2)),
    Formula("I.47.23", lambda p, gamma, rho: sqrt(gamma * p / rho)),
    Formula("I.27.6", lambda d1, d2, n: 1 / (1 / d1 + n / d2)),
    Formula("I.34.1", lambda omega, v, c: omega / (1 - v / c), ((1, 5), (1, 2), (3, 10))),
    Formula("I.18.4", lambda r1, r2, m1, m2: (m1 * r1 + m2 * r2) / (m1 + m2)),
    Formula("I.12.2", lambda r, q1, q2, epsilon: q1 * q2 / (4 * math.pi * epsilon * r**2)),
    Formula("I.13.4", lambda v, u, w, m: m * (v**2 + u**2 + w**2) / 2),
    Formula("I.12.11", lambda e, q, b, v, theta: q * (e + b * v * sin(theta))),
    Formula("I.13.12", lambda r2, r1, g, m1, m2: g * m1 * m2 * (1 / r2 - 1 / r1)),
    Formula("I.11.19", lambda x1, x2, x3, y1, y2, y3: x1 * y1 + x2 * y2 + x3 * y3),
    Formula(
        "I.9.18",
        lambda m1, m2, g, x2, y2, z2, x1, y1, z1: g * m1 * m2 / ((x2 - x1) ** 2 + (y2 - y1) ** 2 + (z2 - z1) ** 2),
        (*[NEAR] * 6, FAR),
    ),
)
# Every tenth of that paper's table. Unlike those above, they played no part in choosing the learner's shapes.
UNSEEN = (
    Formula("I.12.4", lambda q, epsilon, r: q / (4 * math.pi * epsilon * r**2)),
    Formula("I.16.6", lambda u, v, c: (u + v) / (1 + u * v / c**2)),
    Formula("I.30.3", lambda i, theta, n: i * (sin(n * theta / 2) / sin(theta / 2)) ** 2),
    Formula("I.39.1", lambda p, v: 1.5 * p * v),
    Formula("I.48.2", lambda m, v, c: m * c**2 / sqrt(1 - (v / c) ** 2), ((1, 5), (1, 2), (3, 10))),
    Formula("II.10.9", lambda sigma, epsilon, chi: sigma / epsilon / (1 + chi)),
    Formula("II.15.5", lambda p, e, theta: -p * e * cos(theta)),
    Formula("II.35.18", lambda n, k, t, mu, b: n / (2 * torch.cosh(mu * b / (k * t))), ((1, 3),)),
    Formula(
        "III.9.52",
        lambda p, e, t, h, w, w0: 2 * math.pi * p * e * t / h * torch.sinc((w - w0) * t / (2 * math.pi)) ** 2,
        (*[(1, 3)] * 4, (1, 5)),
    ),
    Formula("III.21.20", lambda rho, q, a, m: -rho * q * a / m),
)
SYNTHETIC = (
    Formula("product and sine", lambda a, b: a * b + sin(2 * b), ((1, 3),)),
    Formula("mixed basis", lambda a, b, c: exp(a) + cos(2 * b) + c**2, ((1, 2), (-1.5, 1.5))),
    Formula("quotient", lambda a, b, c: (a + b) / (1 + c**2), ((1, 3), (0, 2), (-1, 1))),
)
