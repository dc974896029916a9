"""A surrogate's weights, where it is a plain ReLU network."""

from torch import Tensor, nn

from gridse.inversion.ensemble import Ensemble
from gridse.inversion.surrogate import Surrogate


def relu_layers(surrogate: Ensemble | Surrogate) -> list[tuple[Tensor, Tensor]]:
    """Each layer's weights (outputs, inputs) and biases, between standardised values. Any other network has none."""
    if isinstance(surrogate, Ensemble):
        means = surrogate.means
        pairs = zip(means.weights, means.biases, strict=True)
        return [(weight[0].T, bias[0, 0]) for weight, bias in pairs] if means.activations == ["relu"] else []
    parts = _in_order(surrogate.module)
    if [type(part) for part in parts] != [nn.Linear, nn.ReLU] * (len(parts) // 2) + [nn.Linear]:
        return []
    layers: list[tuple[Tensor, Tensor]] = [
        (part.weight, part.weight.new_zeros(part.out_features) if part.bias is None else part.bias)
        for part in parts
        if isinstance(part, nn.Linear)
    ]
    weight, bias = layers[0]
    layers[0] = weight * surrogate.x_scale, bias + weight @ surrogate.x_centre
    weight, bias = (values[: surrogate.outputs] for values in layers[-1])
    layers[-1] = weight / surrogate.y_scale[:, None], (bias - surrogate.y_centre) / surrogate.y_scale
    return layers


def _in_order(module: nn.Module) -> list[nn.Module]:
    """The parts that act in evaluation mode. A subclass may run its parts in any way, so it stays whole."""
    if type(module) is nn.Sequential:
        return [part for child in module for part in _in_order(child)]
    return [] if type(module) in (nn.Dropout, nn.Identity) else [module]
