"""Finding a fine-tuned model's tensors among its base's, by their values: names seldom survive."""

from collections import defaultdict
from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mi_lib.errors import MiLibError

Weights = Mapping[str, Tensor]
SAMPLE = 4096  # values of a tensor that are compared
LEAST_CORRELATION, LEAST_SHARE = 0.5, 0.5


def matched_base(model: nn.Module, base: Weights) -> dict[str, Tensor]:
    """The base's tensors under the model's names. Those of a new head are missing."""
    own = {n: t.detach().cpu() for n, t in model.state_dict().items() if _is_weights(t)}
    base = {name: tensor.detach().cpu() for name, tensor in base.items() if _is_weights(tensor)}
    by_shape = defaultdict(list)
    for name, tensor in base.items():
        by_shape[tensor.shape].append(name)
    samples = {shape: _samples(base, names) for shape, names in by_shape.items()}

    sources: dict[str, str] = {}
    for name, tensor in own.items():
        if tensor.shape in samples and (tensor.ndim > 1 or name.endswith("weight")):
            sample, rivals = _samples(own, [name]), samples[tensor.shape]
            nearest = int((rivals - sample).norm(dim=1).argmin())
            # A norm layer's gains are all alike, so only matrices show whose they are.
            if F.cosine_similarity(sample, rivals[nearest][None]) > LEAST_CORRELATION:
                sources[name] = by_shape[tensor.shape][nearest]
    for name in own.keys() - sources.keys():  # biases and running statistics follow their weight
        leaf = name.rpartition(".")[2]
        source = sources.get(name.removesuffix(leaf) + "weight", "").removesuffix("weight") + leaf
        if own[name].ndim == 1 and source in base and base[source].shape == own[name].shape:
            sources[name] = source

    matrices = {name: tensor.numel() for name, tensor in own.items() if tensor.ndim > 1}
    share = sum(matrices[n] for n in sources if n in matrices) / max(1, sum(matrices.values()))
    if share < LEAST_SHARE:
        raise MiLibError(
            f"The model was not fine-tuned from this base: only {share:.0%} of its weights "
            "resemble the base's. One architecture often has several pretrained versions."
        )
    if all(name in sources and unchanged(own[name], base[sources[name]]) for name in matrices):
        raise MiLibError("The base has the model's own weights. Give those that training began at.")
    return {name: base[source].float() for name, source in sources.items()}


def unchanged(weight: Tensor, base: Tensor) -> bool:
    """Equal, though one may have been saved in half precision."""
    formats = (torch.float16, torch.bfloat16)
    return any(torch.equal(weight.to(dtype), base.to(dtype)) for dtype in formats)


def _is_weights(value: object) -> bool:
    return isinstance(value, Tensor) and value.is_floating_point() and value.numel() > 0


def _samples(weights: Weights, names: list[str]) -> Tensor:
    flat = [weights[name].flatten() for name in names]
    # An odd step, so that it does not keep meeting one channel.
    return torch.stack([values[:: (len(values) // SAMPLE) | 1].float() for values in flat])
