import io
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from mi_lib import MiLibError
from mi_lib.auditing.auxiliary import choose_auxiliary
from mi_lib.auditing.copies import copied, thumbnails
from mi_lib.auditing.labels import output_names, relabelled
from mi_lib.auditing.preprocessing.split import Split
from mi_lib.auditing.reference import divide
from mi_lib.datasets import ImageSet, load


def blank(labels, names=()):
    return ImageSet("mine", np.zeros((len(labels), 8, 8), np.uint8), np.array(labels), tuple(names))


def rows(images):
    return {image.tobytes() for image in images.images}


@pytest.mark.parametrize(
    ("sets", "outputs", "given", "expected"),
    [
        ([blank([0, 1, 2], "bca"), blank([0, 1], "ac")], 3, None, [[0, 1, 2], [2, 1]]),
        ([blank([0, 1], "ac"), blank([0, 1], "bc")], 3, None, [[0, 2], [1, 2]]),
        ([blank([0, 1], "xy"), blank([1, 0])], 2, None, [[0, 1], [1, 0]]),
        ([blank([0, 7])], 10, None, [[0, 7]]),
        ([blank([1, 2, 3])], 3, None, [[0, 1, 2]]),
        ([blank([2, 10])], 11, sorted(map(str, range(11))), [[3, 2]]),  # ImageFolder's order
        ([blank([0, 1])], 2, ["3", "1"], [[0, 1]]),
        ([blank([0], ["caf\u00e9"])], 2, ["tea", "cafe\u0301"], [[1]]),
    ],
)
def test_classes_are_matched_to_outputs(sets, outputs, given, expected):
    names = output_names(sets, outputs, given)
    assert [relabelled(images, names).labels.tolist() for images in sets] == expected


@pytest.mark.parametrize(
    ("sets", "given", "message"),
    [
        ([blank([0, 1], "ab")], None, "2 classes, but the model 3 outputs"),
        ([blank([0, 5])], None, "--class-names"),
        ([blank([0, 1, 2], "abc"), blank([0], "z")], None, "class 'z'"),
        ([], ["a", "b", "b"], "3 different class names"),
    ],
)
def test_classes_that_fit_no_output_are_refused(sets, given, message):
    with pytest.raises(MiLibError, match=message):
        [relabelled(images, output_names(sets, 3, given)) for images in sets or [blank([0])]]


@pytest.mark.parametrize("name", ["mnist-12k", "cifar10-2k"])
def test_resized_jpeg_copies_are_found_and_strangers_are_not(name):
    def jpeg(image):
        file = io.BytesIO()
        Image.fromarray(image).save(file, "jpeg", quality=85)
        return np.asarray(Image.open(file))

    originals, strangers = load(name).first_per_class(100), load(name, "test")
    large = originals.first_per_class(10).resized(64, 64, 3)
    copies = replace(large, images=np.stack([jpeg(image) for image in large.images]))
    assert copied(thumbnails(copies), thumbnails(originals)).mean() >= 0.98
    assert copied(thumbnails(strangers), thumbnails(originals)).mean() <= 0.005


def test_views_of_one_scene_are_not_copies():
    scene = load("cifar10-2k").resized(8, 8).images[0] // 2
    flecks = np.random.default_rng(0).integers(3, size=(300, 8, 8, 1), dtype=np.uint8)
    prints = thumbnails(ImageSet("", scene + flecks, np.zeros(300, int)))
    assert np.flatnonzero(copied(prints[195:], prints[:200])).tolist() == [0, 1, 2, 3, 4]


def test_test_images_that_stand_in_the_training_set_are_left_out(bench):
    parts = bench.test.only_classes("012"), bench.train.only_classes("0123").first_per_class(9)
    test = ImageSet(
        "", *(np.concatenate([getattr(s, a) for s in parts]) for a in ("images", "labels"))
    )
    reference = divide(Split(bench.train), Split(test), seed=0)
    assert rows(reference.non_members) <= rows(bench.test) and len(reference.non_members) >= 88
    assert not rows(reference.held_out) & rows(reference.fitting)
    assert set(reference.held_out.labels) == set(range(10))
    assert "copies of training" in reference.notes[0] and "7 of 10 classes" in reference.notes[1]


def test_one_set_alone_or_twice_gives_no_membership_inference(bench):
    for train, test in [(bench.train, None), (None, bench.train), (bench.train, bench.train)]:
        reference = divide(train and Split(train), test and Split(test), seed=0)
        assert not (reference.members and reference.non_members)
        assert len(reference.fitting) == 960 and len(reference.held_out) > 230
        assert not rows(reference.held_out) & rows(reference.fitting)


def test_too_few_images_are_refused(bench):
    with pytest.raises(MiLibError, match="two classes of 5"):
        divide(Split(bench.train.first_per_class(3)), None, seed=0)


def test_auxiliary_images_that_are_all_private_are_never_used():
    photographs = load("cifar10-2k")
    reference = divide(Split(photographs), None, seed=0)
    chosen = choose_auxiliary(None, 3, reference)
    assert chosen.images.name == "dead-leaves" and chosen.dropped == 0
    with pytest.raises(MiLibError, match="also in your data"):
        choose_auxiliary(photographs, 3, reference)


def test_a_folder_is_read_at_the_wanted_size_though_its_first_picture_is_tiny(tmp_path):
    sharp = np.random.default_rng(0).integers(256, size=(16, 16), dtype=np.uint8)
    Image.fromarray(sharp[:2, :2]).save(tmp_path / "a.png")
    Image.fromarray(sharp).save(tmp_path / "b.png")
    assert np.array_equal(load(tmp_path, folder_size=(16, 16)).images[1, ..., 0], sharp)
    (tmp_path / "scan.DCM").write_bytes(b"DICM")
    with pytest.raises(MiLibError, match=r"scan\.DCM"):
        load(tmp_path)


def test_a_pasted_no_break_space_matches_a_folder_name():
    images = ImageSet("mine", np.zeros((2, 8, 8), np.uint8), [0, 1], ("cat", "sea lion"))
    names = output_names([images], 2, ["sea\xa0lion", "cat"])
    assert relabelled(images, names).labels.tolist() == [1, 0]
