import copy
from types import SimpleNamespace

import pytest
import timm
import torch
import torchvision
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.distributions import Normal, kl_divergence

from mi_lib import MiLibError
from mi_lib.inversion import Target
from mi_lib.inversion.linear_layers import ConvolvedLinear
from mi_lib.inversion.thin_convolution import ThinConv2d, speed_up_thin_convolutions
from mi_lib.inversion.winograd import WinogradConv2d
from mi_lib.models import build_classifier

SHAPE, MEAN, STD = (3, 32, 32), (0.4, 0.5, 0.6), (0.2, 0.3, 0.25)


class Small(nn.Module):
    """conv → BatchNorm → linear, with a `forward` that each test supplies."""

    def __init__(self, forward=None, classes=4):
        super().__init__()
        self.conv, self.norm = nn.Conv2d(3, 6, 4, 4), nn.BatchNorm2d(6)
        self.head, self.run = nn.Linear(384, classes), forward or Small.plain

    def plain(self, x):
        return self.head(self.norm(self.conv(x)).relu_().flatten(1))

    def forward(self, x):
        return self.run(self, x)


def flattens_with_view(self, x):
    return self.head(self.norm(self.conv(x)).relu().view(len(x), -1))


def reads_the_convolution_twice(self, x):
    y = self.conv(x)
    return self.head((self.norm(y) + y).flatten(1))


def activates_in_place_before_the_norm(self, x):
    return self.head(self.norm(self.conv(x).relu_()).flatten(1))


def shares_the_convolution(self, x):
    return self.head((self.norm(self.conv(x)) + self.conv(-x)).flatten(1))


def branches_on_its_input(self, x):
    return self.plain(x if x.isfinite().all() else -x)


def needs_fp32(self, x):
    return self.plain(x.float())


def loses_its_input_in_bf16(self, x):
    return self.plain((x + 1000) - 1000)


def with_dead_channel():
    model = Small()
    model.norm.weight.data[2], model.norm.bias.data[2] = 1e-9, 0.5
    return model


MODELS = {
    "view": lambda: Small(flattens_with_view),
    "two readers": lambda: Small(reads_the_convolution_twice),
    "in place": lambda: Small(activates_in_place_before_the_norm),
    "shared": lambda: Small(shares_the_convolution),
    "branching": lambda: Small(branches_on_its_input),
    "dead channel": with_dead_channel,
    "BatchNorm1d": lambda: nn.Sequential(Small(classes=9), nn.BatchNorm1d(9), nn.Linear(9, 4)),
    "ours": lambda: build_classifier("dla", channels=3, classes=4, width=0.125),
    "torchvision": lambda: torchvision.models.shufflenet_v2_x0_5(num_classes=4),
    "timm": lambda: timm.create_model("test_efficientnet", num_classes=4),
}


def settled(make):
    """A model whose BatchNorm layers hold something other than their defaults."""
    torch.manual_seed(0)
    model = make()
    for norm in batch_norms(model):
        norm.momentum = None
        norm.weight.data *= torch.empty_like(norm.weight).uniform_(0.5, 1.5)
        norm.weight.data[0] *= -1
        norm.bias.data += 0.2 * torch.randn_like(norm.bias)
    with torch.no_grad():
        model(torch.randn(16, *SHAPE) * 2 + 0.3)
    return model.eval()


def batch_norms(model):
    return [m for m in model.modules() if isinstance(m, nn.modules.batchnorm._BatchNorm)]


def by_definition(model, images):
    """The logits and statistics loss, from hooks on the plain model and torch's own KL."""
    model, divergences = copy.deepcopy(model), []

    def measure(norm, inputs):
        values = inputs[0].transpose(0, 1).flatten(1).clone()
        batch = Normal(values.mean(1), (values.var(1, correction=0) + norm.eps).sqrt())
        running = Normal(norm.running_mean, (norm.running_var + norm.eps).sqrt())
        divergences.append(kl_divergence(batch, running).mean())

    for norm in batch_norms(model):
        norm.register_forward_pre_hook(measure)
    logits = model(torchvision.transforms.Normalize(MEAN, STD)((images + 1) / 2))
    return logits, torch.stack(divergences).mean()


def errors_against_the_plain_model(model, target):
    images = (torch.rand(6, *SHAPE) * 2 - 1).requires_grad_()
    logits, moments = target.observe(images)
    for ours, plain in zip(
        (logits, moments.divergence()), by_definition(model, images), strict=True
    ):
        slopes = [
            torch.autograd.grad(y.square().sum(), images, retain_graph=True)[0]
            for y in (ours, plain)
        ]
        for a, b in [(ours, plain), slopes]:
            yield ((a - b).norm() / b.norm()).item()


@pytest.mark.parametrize("name", MODELS)
def test_the_fast_path_gives_the_plain_models_values_and_gradients(name):
    model = settled(MODELS[name])
    target = Target(model, SHAPE, MEAN, STD, precision="fp32")
    assert "channels_last" in target.speedups
    assert max(errors_against_the_plain_model(model, target)) < 5e-3


@pytest.mark.parametrize(
    ("name", "left"),
    [("view", 0), ("branching", 0), ("ours", 0), ("shared", 1), ("dead channel", 1)],
)
def test_just_the_safe_layers_are_folded(name, left):
    assert len(batch_norms(Target(settled(MODELS[name]), SHAPE)._runner.model)) == left


@pytest.mark.parametrize("name", ["view", "two readers"])
def test_bf16_stays_close(name):
    model = settled(MODELS[name])
    target = Target(model, SHAPE, MEAN, STD, precision="bf16")
    assert "bf16" in target.speedups
    assert max(errors_against_the_plain_model(model, target)) < 0.1


@pytest.mark.parametrize("forward", [needs_fp32, loses_its_input_in_bf16])
def test_a_model_that_cannot_take_bf16_still_gets_the_right_result(forward):
    model = settled(lambda: Small(forward))
    target = Target(model, SHAPE, MEAN, STD, precision="bf16")
    assert "bf16" not in target.speedups
    assert max(errors_against_the_plain_model(model, target)) < 0.02


@given(st.integers(2, 9), st.integers(2, 9))
def test_mixed_moments_are_those_of_the_joined_batch(first, second):
    target = Target(settled(Small), SHAPE, precision="fp32")
    a, b = torch.rand(first, *SHAPE), -torch.rand(second, *SHAPE)
    mixed = target.observe(a)[1].mixed(target.observe(b)[1], second / (first + second))
    torch.testing.assert_close(mixed, target.observe(torch.cat([a, b]))[1], atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("classes", "finish"),
    [
        (4, lambda z: z.softmax(1)),
        (4, lambda z: z.log_softmax(1)),
        (4, lambda z: SimpleNamespace(logits=z)),
        (4, lambda z: z[..., None, None]),
        (1, lambda z: z),
        (1, lambda z: z[:, 0].sigmoid()),
    ],
)
def test_every_form_of_output_gives_the_same_probabilities(classes, finish):
    model = settled(lambda: Small(lambda self, x: finish(self.plain(x)), classes))
    images = torch.rand(5, *SHAPE)
    z = model.plain(images)
    expected = z.softmax(1) if classes > 1 else torch.cat([1 - z.sigmoid(), z.sigmoid()], dim=1)
    found = Target(model, SHAPE, precision="fp32")(images).softmax(1)
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("wrap", [nn.DataParallel, nn.Module.half, nn.Module.double])
def test_wrapped_and_retyped_models_work(wrap):
    model, images = settled(Small), torch.rand(5, *SHAPE)
    expected = model(images)
    assert torch.allclose(Target(wrap(model), SHAPE, precision="fp32")(images), expected, atol=0.01)


def test_a_model_that_squeezes_its_output_takes_a_single_image():
    target = Target(Small(lambda self, x: self.plain(x).squeeze()), SHAPE)
    assert target(torch.rand(1, *SHAPE)).shape == (1, 4)


def test_a_pruned_model_works():
    from torch.nn.utils import prune

    model, images = settled(Small), torch.rand(5, *SHAPE)
    prune.l1_unstructured(model.conv, "weight", 0.5)
    assert torch.allclose(Target(model, SHAPE, precision="fp32")(images), model(images), atol=1e-4)


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (Small(), {"input_shape": (1, 32, 32)}, "fails on a batch"),
        (Small(), {"input_shape": (32, 32, 3)}, r"\(C, H, W\)"),
        (Small(), {"input_shape": (3, 4096, 4096)}, "at most"),
        (Small(), {"mean": (0.5, 0.5)}, "one for each of the 3"),
        (Small(), {"std": 0}, "positive"),
        (Small().state_dict(), {}, "torch.nn.Module"),
        (nn.Conv2d(3, 3, 1), {}, "row of class scores"),
        (Small(lambda self, x: "cat"), {}, "returned a str"),
        (Small(lambda self, x: self.plain(x).detach()), {}, "No gradient"),
        (Small(lambda self, x: self.plain(x) / 0), {}, "NaN"),
    ],
)
def test_a_wrong_description_names_its_cause(model, options, message):
    with pytest.raises(MiLibError, match=message):
        Target(model, **{"input_shape": SHAPE, **options})


class Backwards(torch.autograd.Function):
    """The right values, and in bf16 a gradient that is of no use."""

    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        return gradient.flip(2, 3) if gradient.dtype == torch.bfloat16 else gradient


def chaotic(self, x):
    """A faint, fast ripple: rounding moves the gradient a long way, and hardly the values."""
    return self.plain(x + torch.sin(2000 * x) / 3000)


def test_a_chaotic_gradient_that_still_leads_uphill_keeps_bf16():
    model = settled(lambda: Small(chaotic))
    target = Target(model, SHAPE, MEAN, STD, precision="bf16")
    logit_error, gradient_error, *_ = errors_against_the_plain_model(model, target)
    assert "bf16" in target.speedups
    assert logit_error < 0.02 and gradient_error > 0.4


def test_right_logits_with_a_useless_gradient_lose_bf16():
    model = settled(lambda: Small(lambda self, x: self.plain(Backwards.apply(x))))
    assert Target(model, SHAPE, precision="bf16").speedups == ["fold", "channels_last"]


def test_tf32_is_off_while_speedups_are_judged_and_only_then(monkeypatch):
    convolve = nn.functional.conv2d

    def as_cudnn(x, weight, *rest, **options):  # coarser than TF32, so that a small model feels it
        if torch.backends.cudnn.conv.fp32_precision == "tf32":
            weight = (weight * 30).round() / 30
        return convolve(x, weight, *rest, **options)

    model = settled(Small)
    monkeypatch.setattr(nn.functional, "conv2d", as_cudnn)
    assert Target(model, SHAPE, precision="fp32").speedups == ["fold", "channels_last"]
    assert torch.backends.cudnn.conv.fp32_precision == "tf32" and torch.backends.cudnn.allow_tf32


@pytest.mark.parametrize(
    ("make", "takes"),
    [
        (MODELS["timm"], True),
        (
            lambda: timm.create_model(
                "test_vit", num_classes=4, img_size=32, dynamic_img_size=False
            ),
            False,
        ),
        (Small, False),
        (lambda: Small(lambda self, x: self.head(self.conv(x).reshape(-1, 384))), False),
    ],
)
def test_a_target_knows_which_sizes_its_model_takes(make, takes):
    target = Target(make(), SHAPE)
    assert target.takes(32, 32) and target.takes(64, 64) == takes and target.passes == 0
    if takes:
        assert target.observe(torch.zeros(3, 3, 64, 64))[0].shape == (3, 4)


def test_plain_tensor_attributes_follow_the_number_format():
    model = settled(Small)
    model.shifts = [torch.full((3, 1, 1), 0.1)]
    model.run = lambda self, x: self.plain(x - self.shifts[0])
    assert "bf16" in Target(model, SHAPE, precision="bf16").speedups
    assert model.shifts[0].dtype == torch.float32


@settings(max_examples=150)
@given(
    st.sampled_from([1, 3]), *[st.integers(1, 7)] * 2, st.integers(0, 3), *[st.integers(8, 21)] * 2
)
def test_a_thin_convolution_has_torchs_own_gradient(channels, size, stride, padding, height, width):
    plain = nn.Conv2d(channels, 5, size, stride, min(padding, size - 1)).requires_grad_(False)
    speed_up_thin_convolutions(thin := copy.deepcopy(plain))
    x = torch.randn(2, channels, height, width, requires_grad=True)
    gradients = [torch.autograd.grad(conv(x).sin().sum(), x) for conv in (thin, plain)]
    assert type(thin) is ThinConv2d
    torch.testing.assert_close(*gradients)


@pytest.mark.parametrize(("shape", "bias"), [((300, 5), True), ((3, 70, 5), False), ((5,), True)])
def test_a_convolved_linear_layer_has_torchs_own_answers(shape, bias):
    plain, convolved = nn.Linear(5, 7, bias), ConvolvedLinear(5, 7, bias)
    convolved.load_state_dict(plain.state_dict())
    x = torch.randn(shape[::-1]).permute(*reversed(range(len(shape)))).requires_grad_()
    outputs = [layer(x) for layer in (convolved, plain)]
    torch.testing.assert_close(*outputs)
    torch.testing.assert_close(*(torch.autograd.grad(y.sin().sum(), x) for y in outputs))


@pytest.mark.parametrize("shape", [(2, 4, 4), (3, 7, 14), (9, 18, 23), (2, 60, 57)])
@pytest.mark.parametrize("bias", [True, False])
def test_winograds_convolution_has_torchs_own_answers(shape, bias):
    plain, fast = (kind(5, 7, 3, padding=1, bias=bias) for kind in (nn.Conv2d, WinogradConv2d))
    fast.requires_grad_(False).load_state_dict(plain.state_dict())
    x = torch.randn(shape[0], 5, *shape[1:], requires_grad=True)
    outputs = [layer(x).tanh_() for layer in (fast, plain)]
    gradients = [torch.autograd.grad(y.sin().sum(), x) for y in outputs]
    assert "transformed" in vars(fast)
    torch.testing.assert_close(*outputs, atol=1e-4, rtol=0)
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=0)


def test_a_wide_network_keeps_the_fast_path_with_winograds_convolution(monkeypatch):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX2")
    model = settled(lambda: build_classifier("resnet18", channels=3, classes=4, width=0.5))
    fast, plain = (Target(model, SHAPE, precision="fp32", fast=each) for each in (True, False))
    assert any("transformed" in vars(layer) for layer in fast._runner.model.modules())
    images = torch.rand(16, *SHAPE)
    torch.testing.assert_close(fast(images), plain(images), atol=1e-4, rtol=1e-3)


def test_an_exported_model_has_the_statistics_of_the_model_itself():
    model, images = settled(MODELS["ours"]), torch.rand(5, *SHAPE)
    any_batch = ({0: torch.export.Dim.DYNAMIC},)
    exported = torch.export.export(model.eval(), (images,), dynamic_shapes=any_batch).module()
    found, wanted = (Target(m, SHAPE, precision="fp32").observe(images) for m in (exported, model))
    torch.testing.assert_close(found[1].divergence(), wanted[1].divergence(), atol=0, rtol=1e-3)


def test_a_batch_norm_that_is_never_called_gives_no_statistics():
    model = nn.Sequential(nn.Flatten(), nn.Linear(3 * 32 * 32, 4))
    model[1].unused = nn.BatchNorm1d(4)
    assert not Target(model, SHAPE).has_statistics


@pytest.mark.parametrize("name", ["ours", "BatchNorm1d"])
def test_parts_of_one_pass_have_the_statistics_of_their_own_passes(name):
    target = Target(settled(MODELS[name]), SHAPE, precision="fp32")
    images = torch.rand(6, *SHAPE, requires_grad=True)
    forms = target.observe_parts(images, 2)[1], [target.observe(x)[1] for x in images.chunk(2)]
    losses = [first.divergence() + 2 * second.divergence() for first, second in forms]
    together, alone = (torch.autograd.grad(loss, images)[0] for loss in losses)
    torch.testing.assert_close(*losses, rtol=1e-3, atol=0)
    assert (together - alone).norm() < 5e-3 * alone.norm()
