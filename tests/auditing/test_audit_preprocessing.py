"""The audit must see the pixels that training saw. torchvision says what those were."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps
from torch import nn
from torch.nn import functional as F
from torch.utils.data import Subset, TensorDataset
from torchvision import transforms as T
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

from mi_lib import MiLibError
from mi_lib.auditing import load_auxiliary, prepare
from mi_lib.auditing.answers import loss_auc
from mi_lib.auditing.preprocessing.normalisation import Normalisation
from mi_lib.datasets import ImageSet, load
from mi_lib.datasets.tensors import to_tensor

SIDE, SHAPE = 16, (3, 16, 16)
IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
STRETCH, CROP = [T.Resize((SIDE, SIDE))], [T.Resize(18), T.CenterCrop(SIDE)]
CENTRED = [T.ToTensor(), T.Normalize(0.5, 0.5)]
PHOTOS = {
    split: load("cifar10-2k")
    .only_classes(["airplane", "cat", "frog", "truck"])
    .first_per_class(n, skip)
    for split, n, skip in [("train", 48, 0), ("test", 12, 48)]
}


def write(root, save=lambda picture, path: picture.resize((40, 30)).save(path), sets=PHOTOS):
    for split, images in sets.items():
        for row, label in enumerate(images.labels):
            folder = root / split / images.class_names[label]
            folder.mkdir(parents=True, exist_ok=True)
            save(images.picture(row), folder / f"{row:03}.png")
    return root


def tensors(dataset):
    images, labels = zip(*(dataset[row] for row in range(len(dataset))), strict=True)
    return torch.stack(images), torch.tensor(labels)


def memorise(x, y):
    torch.manual_seed(0)
    layers = (
        nn.Conv2d(x.shape[1], 12, 3, 2),
        nn.BatchNorm2d(12, momentum=0.5),
        nn.ReLU(),
        nn.Flatten(),
    )
    model = nn.Sequential(*layers, nn.Linear(588, int(y.max()) + 1))
    optimiser = torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(70):
        optimiser.zero_grad()
        F.cross_entropy(model(x), y).backward()
        optimiser.step()
    return model.eval()


class Trained:
    """A model that has memorised what `ImageFolder` reads."""

    def __init__(self, root, steps, **options):
        self.root, self.transform = root, T.Compose(steps)
        self.sets = {s: ImageFolder(root / s, self.transform, **options) for s in PHOTOS}
        self.seen = {split: tensors(dataset) for split, dataset in self.sets.items()}
        self.model, self.shape = memorise(*self.seen["train"]), self.seen["train"][0].shape[1:]

    def prepare(self, *mean_and_std, **options):
        folders = {"train": self.root / "train", "test": self.root / "test"}
        return prepare(self.model, tuple(self.shape), *mean_and_std, **folders | options)

    def check(self, setup, tolerance=1e-4):
        """The model gets the same inputs and labels, and no probe warns."""
        for split, (x, y) in self.seen.items():
            images = setup.inputs.splits[split].images.resized(SIDE, SIDE, self.shape[0])
            assert (setup.normalisation.apply(images.images) - x).abs().max() <= tolerance * x.std()
            assert images.labels.tolist() == y.tolist()
        assert all(probe.passed for probe in (*setup.checks, *setup.warnings))


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return write(tmp_path_factory.mktemp("photos"))


@pytest.fixture(scope="module")
def cropped(photos):
    return Trained(photos, [*CROP, T.ToTensor(), T.Normalize(*IMAGENET)])


def failed(setup):
    return {probe.name for probe in (*setup.checks, *setup.warnings) if not probe.passed}


def test_a_centre_crop_and_its_normalisation_are_found_and_named(cropped):
    setup = cropped.prepare()
    cropped.check(setup)
    assert "shorter side resized to 18, centre cropped" in setup.inputs.steps["train"]
    assert loss_auc(*setup.answers.values()).value > 0.7


def test_the_images_that_chose_the_reading_are_no_members(cropped):
    setup = cropped.prepare(*IMAGENET)
    train = setup.inputs.splits["train"]
    spent, members = (
        {x.tobytes() for x in images}
        for images in (train.images.images[train.spent], setup.reference.members.images)
    )
    assert len(spent) == 48 and len(members) == 144 and not spent & members


@pytest.mark.parametrize(
    "steps",
    [
        [T.Resize((20, 20)), T.CenterCrop(SIDE)],
        [T.Resize(SIDE), T.CenterCrop(SIDE)],
        [T.CenterCrop(SIDE)],
        [T.Resize((SIDE, SIDE), T.InterpolationMode.NEAREST)],
    ],
)
def test_other_ways_to_resize_are_found(photos, steps):
    trained = Trained(photos, [*steps, *CENTRED])
    trained.check(trained.prepare(0.5, 0.5))


def on_its_side(picture, path):
    exif = Image.Exif()
    exif[274] = 6
    picture.rotate(90).save(path, exif=exif)


def upright(path):
    return ImageOps.exif_transpose(Image.open(path))


def half_clear(picture, path):
    picture.putalpha(Image.linear_gradient("L").resize(picture.size))
    picture.save(path)


@pytest.mark.parametrize(
    ("save", "options", "said"),
    [
        (on_its_side, {}, "EXIF rotation ignored"),
        (on_its_side, {"loader": upright}, "EXIF rotation applied"),
        (half_clear, {}, "transparency dropped"),
    ],
)
def test_exif_and_transparency_are_read_as_in_training(tmp_path, save, options, said):
    trained = Trained(write(tmp_path, save), [*STRETCH, *CENTRED], **options)
    setup = trained.prepare(0.5, 0.5)
    trained.check(setup)
    assert said in setup.inputs.steps["train"]


@pytest.mark.parametrize("in_transform", [False, True])
def test_a_bgr_model_is_fed_bgr_but_attacked_in_true_colours(photos, in_transform):
    trained = Trained(photos, [*STRETCH, T.ToTensor(), lambda x: x.flip(0), T.Normalize(*IMAGENET)])
    setup = trained.prepare(transform=trained.transform) if in_transform else trained.prepare()
    trained.check(setup)
    true_colours = load(photos, folder_size=(SIDE, SIDE)).images
    assert np.array_equal(setup.inputs.splits["train"].images.images, true_colours)
    expected = trained.model(trained.seen["train"][0])
    assert torch.allclose(setup.exact(to_tensor(true_colours)), expected, atol=1e-2)


def deep(picture, path):
    Image.fromarray(np.asarray(picture.convert("L").resize((SIDE, SIDE)), np.uint16) * 16).save(
        path
    )


@pytest.mark.parametrize(("divisor", "stated"), [(4095, ()), (65535, ()), (65535, (0, 1))])
def test_deep_pixels_reach_the_model_on_the_scale_of_training(tmp_path, divisor, stated):
    def scaled(picture):
        return torch.tensor(np.asarray(picture) / divisor, dtype=torch.float32)[None]

    trained = Trained(write(tmp_path, deep), [scaled], loader=Image.open)
    for setup in (trained.prepare(*stated), trained.prepare(transform=scaled)):
        trained.check(setup, tolerance=0.05)
        assert len(np.unique(setup.inputs.splits["train"].images.images)) > 200


def test_a_stated_normalisation_is_doubted_but_kept(cropped):
    setup = cropped.prepare(0.5, 0.3)
    assert failed(setup) == {"Wrong normalisation"} and setup.normalisation.std == (0.3,)
    assert setup.answers["train"].accuracy.value > 0.8  # so accuracy would not have told


def test_a_normalisation_that_is_none_of_the_usual_is_approached(photos):
    trained = Trained(photos, [*STRETCH, T.ToTensor(), T.Normalize(0.25, 0.12)])
    found = trained.prepare().normalisation
    assert np.mean(found.mean) == pytest.approx(0.25, abs=0.04)
    assert np.mean(found.std) == pytest.approx(0.12, abs=0.03)


TO_FLOAT = v2.ToDtype(torch.float32, scale=True)


@pytest.mark.parametrize(
    ("steps", "stated"),
    [
        (CROP, IMAGENET),
        (CROP, ()),
        ([*CROP, T.ToTensor()], IMAGENET),
        ([*CROP, T.ToTensor(), T.Normalize(*IMAGENET)], IMAGENET),
        ([*CROP, T.ToTensor(), T.Normalize(*IMAGENET)], (0, 1)),
        ([v2.Resize(18), v2.CenterCrop(SIDE), v2.ToImage(), TO_FLOAT, v2.Normalize(*IMAGENET)], ()),
        ([T.ToPILImage(), *CROP, T.PILToTensor()], ()),
        ([T.Resize(18), T.RandomCrop(SIDE), T.RandomHorizontalFlip(0.02), T.ColorJitter(0.4)], ()),
    ],
)
def test_a_transform_gives_trainings_pixels_and_normalises_once(cropped, steps, stated):
    setup = cropped.prepare(*stated, transform=T.Compose(steps))
    cropped.check(setup)
    assert ("RandomCrop" in "".join(setup.inputs.notes)) == ("Random" in str(steps))


@pytest.mark.parametrize(
    ("stated", "transform", "message"),
    [
        (
            (0.5, 0.5),
            T.Compose([*CROP, T.ToTensor(), T.Normalize(*IMAGENET)]),
            "already normalises",
        ),
        ((), T.ToTensor(), r"gives C, H, W \(3, 30, 40\)"),
        ((), lambda picture: torch.rand(SHAPE), "other pixels each time"),
        ((), lambda picture: 1 / 0, "ZeroDivisionError"),
        ((0.5, None), None, "both mean and std"),
    ],
)
def test_a_transform_that_cannot_be_right_is_refused(cropped, stated, transform, message):
    with pytest.raises(MiLibError, match=message):
        cropped.prepare(*stated, transform=transform)


def test_datasets_give_trainings_pixels_in_true_colours(cropped):
    train, test = cropped.sets.values()
    flipping = ImageFolder(train.root, T.Compose([T.RandomHorizontalFlip(), cropped.transform]))
    bare = {split: TensorDataset(*seen) for split, seen in cropped.seen.items()}
    expected = np.stack([picture for picture, _ in ImageFolder(train.root, T.Compose(CROP))])
    for sets in [
        {"train": Subset(flipping, range(len(train))), "test": test},
        bare,
        {"train": train, "transform": cropped.transform},
        {"train": ImageFolder(train.root), "test": ImageFolder(test.root)},
    ]:
        setup = cropped.prepare(**sets)
        cropped.check(setup)
        assert np.array_equal(setup.inputs.splits["train"].images.images, expected)
    assert isinstance(flipping.transform, T.Compose)  # the user's own is left as it was


def test_a_large_set_is_kept_small_and_its_samples_are_read_whole(cropped, monkeypatch):
    whole = cropped.prepare(**cropped.sets)
    monkeypatch.setattr("mi_lib.auditing.preprocessing.split.KEPT_SIDE", 8)
    for module in ("split", "torch_dataset"):
        monkeypatch.setattr(f"mi_lib.auditing.preprocessing.{module}.MOST_BYTES", 9000)
    small = cropped.prepare(**cropped.sets)
    assert small.inputs.splits["train"].images.input_shape == (3, 8, 8)
    assert np.array_equal(small.reference.members.images, whole.reference.members.images)


def test_tensors_on_an_unknown_scale_still_reach_the_model_as_they_are(photos):
    trained = Trained(photos, [*STRETCH, T.ToTensor(), T.Normalize((0.3, 0.6, 0.4), 0.17)])
    bare = {split: TensorDataset(*seen) for split, seen in trained.seen.items()}
    trained.check(trained.prepare(**bare), tolerance=0.03)


@pytest.mark.parametrize(
    ("dataset", "message"),
    [
        (TensorDataset(torch.zeros(9, *SHAPE)), "whole-number label"),
        (np.zeros((9, 16, 16, 3), np.uint8), "not as this ndarray"),
    ],
)
def test_a_dataset_without_labels_is_refused(cropped, dataset, message):
    with pytest.raises(MiLibError, match=message):
        cropped.prepare(train=dataset)


@given(st.lists(st.floats(0.1, 2), min_size=12, max_size=12), st.booleans(), st.booleans())
def test_two_normalisations_compose_to_one(numbers, first_bgr, second_bgr):
    m1, s1, m2, s2 = (tuple(numbers[k : k + 3]) for k in range(0, 12, 3))
    pixels = np.random.default_rng(0).integers(256, size=(1, 2, 2, 3), dtype=np.uint8)
    expected = T.ToTensor()(pixels[0])
    for mean, std, bgr in [(m1, s1, first_bgr), (m2, s2, second_bgr)]:
        expected = T.Normalize(mean, std)(expected.flip(0) if bgr else expected)
    both = Normalisation(m2, s2, second_bgr).after(Normalisation(m1, s1, first_bgr))
    assert torch.allclose(both.apply(pixels)[0], expected, atol=1e-3)


@pytest.mark.parametrize("numbers", [range(1, 11), range(12)])
@pytest.mark.parametrize("sorted_as_text", [True, False])
def test_numbered_folders_take_the_order_that_the_model_learned(tmp_path, numbers, sorted_as_text):
    names = tuple(map(str, numbers))
    digits = load("mnist-12k").select(slice(8 * len(names))).resized(SIDE, SIDE)
    images = ImageSet("", digits.images, np.arange(len(digits)) % len(names), names)
    folder = ImageFolder(
        write(tmp_path, Image.Image.save, {"train": images}) / "train", T.Compose(CENTRED)
    )
    x, y = tensors(folder)
    order = tuple(folder.classes) if sorted_as_text else names
    model = memorise(x, torch.tensor([order.index(folder.classes[k]) for k in y]))
    setup = prepare(model, SHAPE, train=tmp_path)
    assert setup.class_names == order and setup.answers["train"].accuracy.value == 1


def digits_setup(bench, **sets):
    return prepare(bench.model, (1, 14, 14), **{"train": bench.train, "test": bench.test} | sets)


@pytest.mark.parametrize(
    ("change", "said"),
    [(lambda x: x.swapaxes(1, 2), "transposed"), (lambda x: 255 - x, "made negative")],
)
def test_test_images_that_are_stored_otherwise_are_put_right(bench, change, said):
    setup = digits_setup(bench, test=replace(bench.test, images=change(bench.test.images)))
    test = setup.inputs.splits["test"]
    assert np.array_equal(test.images.images, bench.test.images) and said in setup.inputs.notes[0]
    assert len(setup.reference.non_members) <= len(bench.test) - len(test.spent) < len(bench.test)


def test_test_labels_in_another_order_give_no_membership_figure(bench):
    test = replace(bench.test, labels=np.array([0, 1, 2, 3, 4, 5, 6, 7, 9, 8])[bench.test.labels])
    report = bench.audit(test=test, evaluator_steps=1)
    assert report.verdict == "inconclusive" and report.summary["records"] is None
    assert "test images' labels are probably in another order" in report.summary["reason"]


def test_shuffled_test_labels_are_doubted(bench):
    test = replace(bench.test, labels=np.random.default_rng(0).permutation(bench.test.labels))
    assert failed(digits_setup(bench, test=test)) == {"Test accuracy near chance"}


def test_test_labels_are_read_under_another_key_and_missed_if_absent(bench, tmp_path):
    np.savez(tmp_path / "keyed.npz", images=bench.test.images, targets=bench.test.labels)
    np.savez(tmp_path / "bare.npz", images=bench.test.images, digits=bench.test.labels)
    found, true = (
        digits_setup(bench, test=t).answers for t in (tmp_path / "keyed.npz", bench.test)
    )
    assert loss_auc(*found.values()) == loss_auc(*true.values())
    with pytest.raises(MiLibError, match="bare has no labels"):
        digits_setup(bench, test=tmp_path / "bare.npz")


def test_swapped_sets_are_noticed(cropped):
    swapped = {"train": cropped.root / "test", "test": cropped.root / "train"}
    assert "Swapped sets" in failed(cropped.prepare(transform=cropped.transform, **swapped))


def test_the_auxiliary_set_suits_the_users_images_or_their_word(bench, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("hangul-fonts-on-white").mkdir()
    grey = load("cifar10-2k", "test").resized(SIDE, SIDE, 1)
    ink = load("mnist-12k").first_per_class(10).resized(SIDE, SIDE)
    ink = replace(ink, images=255 - ink.images)
    for images, kind, name in [
        (grey.first_per_class(10), None, "dead-leaves-grey"),
        (ink, None, "hangul-fonts-on-white"),
        (ink, "photographs", "dead-leaves-grey"),
    ]:
        model = memorise(to_tensor(images.images), torch.tensor(images.labels))
        setup = prepare(model, (1, SIDE, SIDE), train=images, kind=kind)
        assert load_auxiliary(setup).images.name == name
