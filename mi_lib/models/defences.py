"""Ways to defend a classifier before its release. Each is a `TrainClassifier` with one change."""

import math
import warnings
from dataclasses import dataclass, fields, replace

import torch
from torch import nn
from torch.nn import functional as F
from torch.nn.utils.fusion import fuse_conv_bn_eval

from mi_lib.checkpoint import Checkpoint, require_finite
from mi_lib.datasets.tensors import to_tensor
from mi_lib.errors import MiLibError
from mi_lib.hardware import default_device, random_stream, send
from mi_lib.models.classifiers import Classifier
from mi_lib.models.pretrained import is_pretrained
from mi_lib.models.training import TrainClassifier
from mi_lib.store import Job, Result

CHUNK = 64  # per-image gradients held at once; the batch itself may be far larger


@dataclass(frozen=True, kw_only=True)
class TrainSmoothed(TrainClassifier):
    """Label smoothing: `smoothing` of each label's weight is spread over all classes."""

    smoothing: float = 0.1

    def loss(self, logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        return F.cross_entropy(logits, labels, label_smoothing=self.smoothing)


@dataclass(frozen=True, kw_only=True)
class TrainFolded(TrainClassifier):
    """The same function as the plain classifier, with no BatchNorm statistics left to read."""

    def needs(self) -> list[Job]:
        return [self._plain()]

    def _plain(self) -> TrainClassifier:
        return TrainClassifier(**{field.name: getattr(self, field.name) for field in fields(self)})

    def _build(self, rng: torch.Generator, pretrained: bool = False) -> Classifier:
        return replace(self._plain(), norm="none")._build(rng)

    def compute(self, checkpoint: Checkpoint) -> Result:
        if self.norm != "batch":
            raise MiLibError(f"Only BatchNorm can be folded away, not norm={self.norm!r}.")
        model = self._plain().model()
        for block in list(model.modules()):
            if isinstance(block, nn.Sequential) and nn.BatchNorm2d in map(type, block):
                block[0] = fuse_conv_bn_eval(*block[:2])
                block[1] = nn.Identity()
        return Result(model.state_dict(), {})


@dataclass(frozen=True, kw_only=True)
class TrainPrivately(TrainClassifier):
    """DP-SGD (Abadi et al., 2016) through Opacus, at (`epsilon`, `delta`) for each image.

    The noise is seeded so that experiments repeat. Whoever knows the seed knows the noise, so a
    model for release needs Opacus's secure mode instead.
    """

    epsilon: float
    delta: float = 1e-5
    clip: float = 1.0  # the bound on each image's gradient norm
    norm: str = "group"

    def __post_init__(self) -> None:
        if (self.norm == "batch" or is_pretrained(self.architecture)) and not self.frozen:
            raise MiLibError(
                "BatchNorm mixes images, which voids DP-SGD. Use norm='group', or with a "
                "pretrained network frozen=True."
            )
        if not (0 < self.epsilon < math.inf and 0 < self.delta < 1 and 0 < self.clip < math.inf):
            raise MiLibError("epsilon and clip must be positive, and delta between 0 and 1.")

    def compute(self, checkpoint: Checkpoint) -> Result:
        from opacus import GradSampleModule
        from opacus.accountants import RDPAccountant
        from opacus.accountants.utils import get_noise_multiplier
        from opacus.optimizers import DPOptimizer

        device, rng, schedule = default_device(), random_stream(self.seed), self.schedule
        model, data = self._initial(rng).to(device).train(), self._images()
        for module in model.modules():
            if isinstance(module, nn.ReLU):
                module.inplace = False  # it would overwrite what Opacus's hooks need
        batches = math.ceil(len(data) / schedule.batch_size)
        rate, steps = 1 / batches, schedule.epochs * batches
        noise = torch.Generator(device).manual_seed(int(torch.randint(2**31, (), generator=rng)))
        with warnings.catch_warnings():
            # Its search passes through useless σ, and images need no gradient.
            warnings.filterwarnings("ignore", "Optimal order is|Full backward hook is firing")
            sigma = get_noise_multiplier(
                target_epsilon=self.epsilon, target_delta=self.delta, sample_rate=rate, steps=steps
            )
            optimiser = DPOptimizer(
                schedule.optimiser_for(model),
                noise_multiplier=sigma,
                max_grad_norm=self.clip,
                expected_batch_size=len(data) // batches,
                generator=noise,
            )
            per_image, accountant = GradSampleModule(model, strict=False), RDPAccountant()
            optimiser.attach_step_hook(accountant.get_optimizer_hook_fn(rate))
            state = model, optimiser, accountant, rng, noise
            for step in checkpoint.steps(steps, f"DP-SGD at ε = {self.epsilon:g}", *state):
                optimiser.param_groups[0]["lr"] = schedule.rate(step / batches)
                # The accounting assumes Poisson sampling: each image joins with its own coin flip.
                drawn = (torch.rand(len(data), generator=rng) < rate).nonzero().flatten()
                chunks = drawn.split(CHUNK)
                for index, rows in enumerate(chunks, start=1):
                    images = schedule.augmented(to_tensor(data.images[rows.numpy()], device), rng)
                    # Opacus computes wrong gradients for convolutions in channels-last memory.
                    images = images.clone(memory_format=torch.contiguous_format)
                    labels = send(torch.tensor(data.labels[rows.numpy()]), device)
                    self.loss(per_image(images), labels).backward()
                    optimiser.signal_skip_step(index < len(chunks))
                    optimiser.step()
                    optimiser.zero_grad(set_to_none=True)
                require_finite(model.head.weight, "DP-SGD")
            spent = accountant.get_epsilon(self.delta)
        return Result(model.state_dict(), {"epsilon": spent, "noise_multiplier": sigma})
