"""The DipDNN as a transform of `torch.distributions`."""

from torch import Tensor
from torch.distributions import Transform, constraints

from gridse.invertible.dipdnn import DipDNN


class DipDNNTransform(Transform):
    """Maps x to y with the model's own weights, so gradients reach them. `inv` maps y to x.

    >>> import torch
    >>> from torch.distributions import Normal, TransformedDistribution
    >>> flow = TransformedDistribution(Normal(torch.zeros(3), 1.0), DipDNNTransform(DipDNN(3)))
    >>> flow.log_prob(flow.sample((4, 5))).shape
    torch.Size([4, 5])
    """

    domain = codomain = constraints.real_vector
    bijective = True

    def __init__(self, model: DipDNN, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.model = model

    def with_cache(self, cache_size: int = 1) -> "DipDNNTransform":
        """The same transform, which remembers its latest pair if `cache_size` is 1."""
        return DipDNNTransform(self.model, cache_size)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        """One value for each row, shape (*,)."""
        return self.model.log_det(self._whole(x))

    def _call(self, x: Tensor) -> Tensor:
        return self.model(self._whole(x))

    def _inverse(self, y: Tensor) -> Tensor:
        return self.model.inverse(self._whole(y))

    def _whole(self, values: Tensor) -> Tensor:
        """Padded rows have no density."""
        if values.shape[-1:] != (self.model.features,):
            raise ValueError(f"the transform needs the shape (*, {self.model.features}), not {tuple(values.shape)}")
        return values
