"""Bringing class scores to the scale of logits, which the attacks' loss weights assume.

A spread is the standard deviation of an image's scores over the classes, averaged over a probe.
"""

from torch import Tensor, nn

Head = nn.Linear | nn.Conv2d

USUAL_SPREAD = 5.0  # that of small networks trained by cross-entropy
# The spreads that pass for logits. A layer's own output gets more benefit of the doubt than
# scores that were computed from it: label smoothing alone brings the spread down to about 1.
LAYER_SPREADS, COMPUTED_SPREADS = (0.6, 100.0), (1.2, 30.0)
TRAINED_BATCHES = 100
LEAST_INITIAL_NORM = 0.03  # of a class's weights; the usual initialisers give more


def logit_scale(scores: Tensor, model: nn.Module, head: Head | None) -> float:
    """The factor for a probe's scores, which `head` gave: exactly 1 if they pass for logits."""
    spread = float((scores.std(dim=1) if scores.shape[1] > 1 else scores.abs()).mean())
    low, high = COMPUTED_SPREADS if head is None else LAYER_SPREADS
    if head is not None and _may_be_barely_trained(model, head):
        low = 0
    return USUAL_SPREAD / spread if spread > 0 and not low <= spread <= high else 1.0


def _may_be_barely_trained(model: nn.Module, head: Head) -> bool:
    """Such a model's logits are small because it knows little, and not for want of a scale."""
    batches = [count for name, count in model.named_buffers() if "num_batches_tracked" in name]
    is_shrunk = head.weight.flatten(1).norm(dim=1).mean() < LEAST_INITIAL_NORM
    return not is_shrunk and all(count < TRAINED_BATCHES for count in batches)
