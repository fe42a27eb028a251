import re
from collections import namedtuple
from dataclasses import dataclass

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional as F

from mi_lib import MiLibError
from mi_lib.inversion import Target
from mi_lib.models import build_classifier

SHAPE = (1, 8, 8)
IMAGES = torch.rand(20, *SHAPE, generator=torch.Generator().manual_seed(1)) * 2 - 1
Pair = namedtuple("Pair", "hidden answer")


@dataclass
class Result:
    hidden: torch.Tensor
    answer: torch.Tensor


class Net(nn.Module):
    """Has logits of a trained model's size, times `gain`. `finish` gets them and the features."""

    def __init__(self, finish=lambda self, f, z: z, classes=5, features=12, gain=1.0):
        super().__init__()
        torch.manual_seed(0)
        self.body = nn.Sequential(
            nn.Conv2d(1, 6, 4, 4), nn.BatchNorm2d(6), nn.Flatten(), nn.Linear(24, features)
        ).append(nn.Tanh())
        self.head, self.other = nn.Linear(features, classes), nn.Linear(features, classes)
        self.head.weight.data *= 30 * gain
        self.head.bias.data *= gain
        self.finish = finish
        self.eval()

    def logits(self, x):
        return self.head(self.body(x))

    def forward(self, x):
        features = self.body(x)
        return self.finish(self, features, self.head(features))


def ending_in(function, **options):
    return Net(lambda self, f, z: function(z), **options)


def centred(logits):
    return logits - logits.mean(dim=1, keepdim=True)


def read(model, **options):
    return Target(model, SHAPE, **{"precision": "fp32", **options})(IMAGES)


SQUASHES = {
    "sigmoid": nn.Sigmoid(),
    "in place": torch.Tensor.sigmoid_,
    "expit": torch.special.expit,
    "log sigmoid": F.logsigmoid,
    "tanh": torch.tanh,
    "relu": nn.ReLU(inplace=True),
    "softmax": nn.Softmax(1),
    "percentages": lambda z: 100 * z.softmax(1),
    "exp": lambda z: z.log_softmax(1).exp(),
    "twice": lambda z: F.log_softmax(z.sigmoid(), 1),
    "clamped": lambda z: z.softmax(1).clamp(1e-7, 1 - 1e-7).log(),
}


@pytest.mark.parametrize("name", SQUASHES)
def test_saturated_outputs_give_the_logits_and_their_gradient(name):
    model, x = ending_in(SQUASHES[name], gain=8), IMAGES.clone().requires_grad_()
    found, expected = Target(model, SHAPE, precision="fp32")(x), model.logits(x)
    assert expected.max() > 20  # where a sigmoid is exactly 1
    torch.testing.assert_close(found, expected, atol=1e-3, rtol=0)
    slopes = [torch.autograd.grad(z[:, 0].sum(), x)[0] for z in (found, expected)]
    torch.testing.assert_close(*slopes, atol=1e-3, rtol=0)


@pytest.mark.parametrize(
    "function",
    [
        lambda z: 1 / (1 + (-z).exp()),
        lambda z: 100 * z.exp() / z.exp().sum(1, keepdim=True),
    ],
)
def test_probabilities_written_out_by_hand_are_undone(function):
    model = ending_in(function, gain=0.5)
    found = read(model, precision="bf16")
    torch.testing.assert_close(centred(found), centred(model.logits(IMAGES)), atol=0.01, rtol=0)


@pytest.mark.skipif(not hasattr(torch.jit, "script"), reason="This torch has no TorchScript.")
@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_a_sigmoid_inside_torchscript_is_undone():
    model = Net(gain=0.5)
    scripted = torch.jit.script(nn.Sequential(model.body, model.head, nn.Sigmoid()))
    torch.testing.assert_close(read(scripted), model(IMAGES), atol=0.01, rtol=0)


@pytest.mark.parametrize("classes", [1, 2, 5])
def test_a_hidden_squash_as_wide_as_the_output_is_left_alone(classes):
    model = Net(lambda self, f, z: z + self.other(f).sigmoid() * 20, classes, gain=0.3)
    found = read(model)
    found = found.diff(dim=1) if classes == 1 else found
    torch.testing.assert_close(found, model(IMAGES), atol=1e-4, rtol=0)


@given(st.floats(-4, 4), st.floats(-100, 100), st.booleans())
def test_scores_on_any_scale_come_to_that_of_logits(exponent, offset, softened):
    def finish(z):
        scores = (z + offset) * 10**exponent
        return scores.softmax(1) if softened else scores

    found, logits = centred(read(ending_in(finish), fast=False)), centred(Net().logits(IMAGES))
    ratio = found.norm() / logits.norm()
    torch.testing.assert_close(found / ratio, logits, atol=1e-2, rtol=0)
    assert 0.15 < ratio < 8


def test_small_scores_from_a_last_layer_or_cosines_are_rescaled():
    regressed = Net(gain=0.05)
    regressed.body[1].num_batches_tracked += 1000
    cosine = Net(lambda self, f, z: F.linear(F.normalize(f), F.normalize(self.head.weight)))
    for model in (regressed, cosine, Net(gain=1e-3), Net(gain=100)):
        found = read(model)
        assert 2 < found.std(dim=1).mean() < 8
        assert torch.equal(found.argsort(), model(IMAGES).argsort())


def test_logits_pass_bit_for_bit():
    untrained = build_classifier("lenet", channels=1, classes=10, width=0.125).eval()
    for model in (untrained, Net(gain=0.05), Net(), Net(gain=5)):
        assert torch.equal(read(model, fast=False), model(IMAGES))


def test_an_offset_that_would_drown_the_scores_rules_out_bf16():
    assert "bf16" not in Target(ending_in(lambda z: z + 1e4), SHAPE, precision="bf16").speedups


PACKINGS = {
    "dict": lambda self, f, z: {"features": f, "logits": z, "aux": self.other(f)},
    "other keys": lambda self, f, z: {"y": z, "h": f},
    "named head": lambda self, f, z: {"aux": self.other(f), "out": z},
    "features first": lambda self, f, z: (f, z),
    "features last": lambda self, f, z: [z, F.normalize(f), None],
    "namedtuple": lambda self, f, z: Pair(f, z.sigmoid()),
    "dataclass": lambda self, f, z: Result(f, z),
    "nested": lambda self, f, z: ([f, f[:, None]], {"answer": z, "loss": z.sum()}),
    "both forms": lambda self, f, z: (z.argmax(1), z.softmax(1), z),
    "reconstruction": lambda self, f, z: (self.other(f).repeat(1, 13)[:, :64] + z[:, :1], z),
}


@pytest.mark.parametrize("features", [2, 5, 12])
@pytest.mark.parametrize("name", PACKINGS)
def test_the_scores_are_found_among_other_outputs(name, features):
    model = Net(PACKINGS[name], features=features)
    torch.testing.assert_close(read(model), model.logits(IMAGES), atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    "finish",
    [
        lambda self, f, z: (z, self.other(f)),
        lambda self, f, z: {"digit": z, "colour": self.other(f)},
        lambda self, f, z: Pair(z, self.other(f)),
    ],
)
def test_two_heads_need_a_choice_and_the_remedy_works(finish):
    model = Net(finish)
    with pytest.raises(MiLibError, match=r"could be output\S+ or output") as refusal:
        read(model)
    exec(re.search(r"model\.register.*", str(refusal.value))[0])
    torch.testing.assert_close(read(model), model.logits(IMAGES), atol=1e-4, rtol=0)


def test_features_never_stand_in_for_detached_scores():
    with pytest.raises(MiLibError, match="could be"):
        read(Net(lambda self, f, z: (f, z.detach())))
