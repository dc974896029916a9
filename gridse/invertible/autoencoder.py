"""The autoencoder baseline: one network each way, held together only by a reconstruction loss."""

from torch import Tensor

from gridse.invertible.base import Layers, Network, at_least_one, silent_mlp, usual_width


class TwoNetworks(Layers):
    """Each direction is the identity plus a network of its own."""

    is_bijection = False

    def __init__(self, features: int, hidden: int, depth: int) -> None:
        super().__init__()
        self.encoder, self.decoder = (silent_mlp(features, hidden, features, depth) for _ in range(2))

    def forward(self, x: Tensor) -> Tensor:
        return x + self.encoder(x)

    def inverse(self, y: Tensor) -> Tensor:
        return y + self.decoder(y)


class Autoencoder(Network):
    """Its round trip is learned, and so never exact."""

    def __init__(self, features: int, *, hidden: int | None = None, depth: int = 2) -> None:
        super().__init__(features, hidden=hidden, depth=depth)
        at_least_one(depth=depth)
        self.layers = TwoNetworks(features, hidden or usual_width(features), depth)
