"""`Target`: the frozen model under test, and the one fast path that every attack takes."""

import copy
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from functools import cached_property, partial
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from mi_lib.errors import MiLibError, choose, require_count
from mi_lib.hardware import default_device, has_native_bf16, random_stream, without_tf32
from mi_lib.inversion.agreement import PlainAnswers
from mi_lib.inversion.folding import fold_batch_norms
from mi_lib.inversion.linear_layers import speed_up_linear_layers
from mi_lib.inversion.model_copy import convert_attributes, deep_copy, frozen_copy, in_format
from mi_lib.inversion.outputs import Readout, infer_readout
from mi_lib.inversion.statistics import BatchNormHook, Moments, Readings, install_hooks
from mi_lib.inversion.thin_convolution import speed_up_thin_convolutions
from mi_lib.inversion.winograd import speed_up_wide_convolutions

MIN_SIDE, MAX_SIDE = 8, 512
PerChannel = float | Sequence[float]


class ViewAsReshape(TorchFunctionMode):
    """Lets a model that flattens with `.view` run channels-last, where `.view` would raise."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is Tensor.view and not isinstance(args[-1], torch.dtype):
            func = Tensor.reshape
        return func(*args, **(kwargs or {}))


class _Runner:
    """A private copy of the model, and the way in which it is run."""

    def __init__(self, model: nn.Module, readout: Readout) -> None:
        self.model, self.readout = model, readout
        self.hooks: list[BatchNormHook] = []
        self.layout, self.dtype, self.reshape_views = torch.contiguous_format, torch.float32, False

    def __call__(self, x: Tensor, readings: Readings | None = None) -> Tensor:
        self._hand_out(readings)
        try:
            with ViewAsReshape() if self.reshape_views else nullcontext():
                x = x.to(self.dtype, memory_format=self.layout, copy=True)
                return self.readout.logits(self.model, x)
        finally:
            self._hand_out(None)

    def _hand_out(self, readings: Readings | None) -> None:
        for hook in self.hooks:
            vars(hook)["readings"] = readings  # Module.__setattr__ is slow

    def hook(self, probe: Tensor) -> None:
        install_hooks(self.model)
        self.hooks = [
            module for module in self.model.modules() if isinstance(module, BatchNormHook)
        ]
        self(probe, readings := Readings(1))
        if not any(readings.moments()):  # the model holds such layers, but never calls them
            self.hooks = []

    def fold(self, probe: Tensor) -> None:
        fold_batch_norms(self.model, lambda: self(probe))

    def channels_last(self, probe: Tensor) -> None:
        self.layout = torch.channels_last
        self.model.to(memory_format=self.layout)
        speed_up_thin_convolutions(self.model)
        speed_up_wide_convolutions(self.model)
        speed_up_linear_layers(self.model)
        try:
            self(probe)
        except RuntimeError:
            self.reshape_views = True

    def bf16(self, probe: Tensor) -> None:
        self.dtype = torch.bfloat16
        # BatchNorm's own numbers stay fp32; its kernels take bf16 activations all the same.
        in_hooks = {module for hook in self.hooks for module in hook.modules()}
        for module in set(self.model.modules()) - in_hooks:
            for tensor in [*module.parameters(recurse=False), *module.buffers(recurse=False)]:
                tensor.data = in_format(tensor.data, self.dtype)
            convert_attributes(module, partial(in_format, dtype=self.dtype))


class Target:
    """A classifier as attacks see it: float N×C×H×W in [-1, 1] goes in, logits come out.

    It works on a copy, so the caller's model stays as it was. Each speed-up is kept only if the
    copy still agrees with the plain model (see `agreement`); `speedups` names those kept. Images
    may be of any size that the model `takes`.

    Args:
        model: maps a batch to a score for each class, or one binary score: logits, probabilities
            or similarities on any scale, bare or in a dict, tuple or object. See `outputs`.
        input_shape: C, H, W.
        mean, std: the model's own normalisation of [0, 1] pixels; one value, or one a channel.
        precision: "auto" takes bf16 where the hardware has it.
        fast: False keeps the plain model, for comparisons.
    """

    @torch.inference_mode(False)
    @torch.enable_grad()
    @without_tf32()  # its rounding would be blamed on the speed-ups
    def __init__(
        self,
        model: nn.Module,
        input_shape: Sequence[int],
        mean: PerChannel = 0.5,
        std: PerChannel = 0.5,
        *,
        device: torch.device | str | None = None,
        precision: Literal["auto", "fp32", "bf16"] = "auto",
        fast: bool = True,
    ) -> None:
        self.input_shape = _checked_shape(input_shape)
        self.device = default_device(device)
        self.passes = 0  # images sent through the model
        centre, spread = self._per_channel("mean", mean), self._per_channel("std", std)
        if (spread <= 0).any():
            raise MiLibError(f"std must be positive, not {std}.")
        self._gain, self._offset = 0.5 / spread, (0.5 - centre) / spread
        precisions = {"auto": has_native_bf16(self.device), "fp32": False, "bf16": True}
        bf16 = choose(precisions, precision, "precision")

        frozen = frozen_copy(model, self.device)
        coarse = torch.randn(4, self.input_shape[0], 8, 8, generator=random_stream(0)).tanh()
        self._probe = F.interpolate(coarse, self.input_shape[1:], mode="bilinear").to(self.device)
        varied = torch.cat([self._probe, -self._probe, self._probe.sign(), -self._probe.sign()])
        readout = infer_readout(frozen, self._normalise(varied))
        self.classes = max(2, readout.width)
        self._runner = _Runner(frozen, readout)
        self._sizes: dict[tuple[int, ...], bool] = {self.input_shape[1:]: True}
        plain = PlainAnswers(partial(self._logits, self._runner), self._probe, self.classes)
        self.speedups: list[str] = []
        self._adopt(_Runner.hook, plain, tolerance=None)
        if fast:
            tried = [(_Runner.fold, 0.02)] if self.has_statistics else []
            tried += [(_Runner.channels_last, 0.02)]
            # In bf16 a probability rounds to 1 from a logit of about 6.
            tried += [(_Runner.bf16, 0.3)] if bf16 and not readout.inverse else []
            self.speedups = [f.__name__ for f, limit in tried if self._adopt(f, plain, limit)]

    @property
    def has_statistics(self) -> bool:
        return bool(self._runner.hooks)

    def __call__(self, images: Tensor) -> Tensor:
        """Logits, N × classes."""
        return self.observe(images, measure=False)[0]

    def observe(self, images: Tensor, measure: bool = True) -> tuple[Tensor, Moments | None]:
        """Logits, and the batch's BatchNorm statistics if the model has any."""
        logits, (moments,) = self.observe_parts(images, 1, measure)
        return logits, moments

    def observe_parts(
        self, images: Tensor, parts: int, measure: bool = True
    ) -> tuple[Tensor, Sequence[Moments | None]]:
        """The same for several batches of one size, end to end, in one pass."""
        self.passes += len(images)
        readings = Readings(parts)
        logits = self._runner(self._normalise(images), readings if measure else None)
        return logits, readings.moments()

    @cached_property
    @torch.no_grad()
    def keeps_parts_apart(self) -> bool:
        """Whether `observe_parts` is right: not if the model reorders its batch, or adds to it."""
        means, halves = [], (self._probe[:2], -self._probe[2:].abs())
        with suppress(RuntimeError):  # a layer's rows may not even divide
            for images, parts in [(torch.cat(halves), 2), (halves[0], 1), (halves[1], 1)]:
                self._runner(self._normalise(images), readings := Readings(parts))
                means += [moments.mean for moments in readings.moments() if moments]
        if len(means) < 4:
            return not self.has_statistics
        return bool((means[0] - means[2]).norm() <= 0.1 * (means[3] - means[2]).norm())

    @cached_property
    def bytes_per_image(self) -> int:
        """What a pass with statistics keeps for its backward."""
        kept = []

        def note(tensor: Tensor) -> None:
            kept.append(tensor.nbytes)

        for count in (2, 1):  # the weights are in both
            with torch.enable_grad(), torch.autograd.graph.saved_tensors_hooks(note, lambda _: _):
                images = self._probe[:count].clone().requires_grad_()
                self._runner(self._normalise(images), Readings(1))
            kept = [-sum(kept)]
        return kept[0]

    def takes(self, height: int, width: int) -> bool:
        """Whether the model runs on images of this size. A ViT with fixed positions does not."""
        if (height, width) not in self._sizes:
            self._sizes[height, width] = False
            with suppress(Exception), torch.no_grad():  # models refuse a size in many ways
                logits = self._logits(self._runner, F.interpolate(self._probe[:2], (height, width)))
                is_whole = logits.shape == (2, self.classes)
                self._sizes[height, width] = is_whole and bool(logits.isfinite().all())
        return self._sizes[height, width]

    def state_dict(self) -> dict[str, int]:
        return {"passes": self.passes}

    def load_state_dict(self, state: dict[str, int]) -> None:
        self.passes = state["passes"]

    def _normalise(self, images: Tensor) -> Tensor:
        return torch.addcmul(self._offset, images, self._gain)

    def _per_channel(self, name: str, values: PerChannel) -> Tensor:
        tensor = torch.as_tensor(values, dtype=torch.float32, device=self.device).reshape(-1, 1, 1)
        if len(tensor) not in (1, self.input_shape[0]) or not tensor.isfinite().all():
            raise MiLibError(
                f"{name} must be one finite number, or one for each of the {self.input_shape[0]} "
                f"channels, not {values}."
            )
        return tensor

    def _logits(self, runner: _Runner, images: Tensor) -> Tensor:
        return runner(self._normalise(images))

    def _adopt(
        self,
        change: Callable[[_Runner, Tensor], None],
        plain: PlainAnswers,
        tolerance: float | None,
    ) -> bool:
        """Keep `change` if the model still runs, within a relative error of `tolerance`."""
        candidate = copy.copy(self._runner)
        candidate.model, candidate.hooks = deep_copy((candidate.model, candidate.hooks))
        changed = partial(self._logits, candidate)
        with suppress(Exception):  # the plain model ran, so whatever breaks is the change's fault
            change(candidate, self._normalise(self._probe).requires_grad_())
            if tolerance is None:
                plain.answer(changed, self._probe)
            if tolerance is None or plain.are_matched_by(changed, tolerance):
                self._runner = candidate
        return self._runner is candidate


def _checked_shape(shape: Sequence[int]) -> tuple[int, int, int]:
    if np.shape(shape) != (3,) or shape[0] not in (1, 3):
        raise MiLibError(f"input_shape must be (C, H, W) with 1 or 3 channels, not {shape}.")
    for side in shape[1:]:
        require_count("Each side in input_shape", side, MIN_SIDE)
        if side > MAX_SIDE:
            raise MiLibError(f"Images may be {MAX_SIDE} pixels a side at most, not {side}.")
    return int(shape[0]), int(shape[1]), int(shape[2])
