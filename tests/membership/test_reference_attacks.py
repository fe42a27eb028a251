from dataclasses import replace

import numpy as np
import pytest
from scipy.special import softmax
from scipy.stats import norm, spearmanr

from mi_lib import MiLibError
from mi_lib.datasets import ImageSet
from mi_lib.experiments.membership import InferMembership, measure, reseeded
from mi_lib.experiments.membership_targets import TARGETS
from mi_lib.membership import RMIA, CalibratedWeightAttack, Case, LiRA, LossThreshold, References
from mi_lib.membership.calibration import Evidence, out_of_fold

COUNT = 40


@pytest.fixture
def case():
    rng = np.random.default_rng(0)
    images = ImageSet("", np.zeros((COUNT, 8, 8), np.uint8), rng.integers(3, size=COUNT))
    halves = rng.random((3, COUNT)) < 0.5
    references = References(rng.normal(size=(6, COUNT, 3)), np.concatenate([halves, ~halves]))
    logits = rng.normal(size=(COUNT, 3))
    return Case(None, (1, 8, 8), images, references=references, given_logits=logits)


def confidences(case, temperature=1.0):
    logits = np.concatenate([case.logits[None], case.references.logits]) / temperature
    own, *others = softmax(logits, axis=2)[:, np.arange(COUNT), case.labels]
    return own, np.array(others)


def test_lira_is_the_ratio_of_two_gaussians_an_image(case):
    own, others = (np.log(p / (1 - p)) for p in confidences(case))
    online, offline = [], []
    for k, inside in enumerate(case.references.trained_on.T):
        within, without = (norm(*norm.fit(others[side, k])) for side in (inside, ~inside))
        online.append(within.logpdf(own[k]) - without.logpdf(own[k]))
        offline.append((own[k] - without.mean()) / without.std())
    np.testing.assert_allclose(LiRA(shared_variance=False)(case), online, rtol=1e-5)
    np.testing.assert_allclose(LiRA(shared_variance=False, online=False)(case), offline, rtol=1e-5)
    assert spearmanr(LiRA()(case), online).statistic > 0.3


def test_rmia_counts_the_population_that_an_image_beats(case):
    own, others = confidences(case, temperature=2)
    ratios = own / others.mean(axis=0)
    np.testing.assert_allclose(RMIA()(case), [np.mean(ratio / ratios > 1) for ratio in ratios])


def test_missing_references_and_flags_are_named(case):
    lopsided = References(case.references.logits, np.ones((6, COUNT), bool))
    with pytest.raises(MiLibError, match="not trained on it"):
        LiRA()(replace(case, references=lopsided))
    with pytest.raises(MiLibError, match="reference models"):
        RMIA()(replace(case, references=None))


def test_a_calibrated_attack_needs_flags(photos, network):
    with pytest.raises(MiLibError, match="is_member"):
        CalibratedWeightAttack()(photos.case(*network)[0])


def test_choosing_among_many_useless_accounts_gains_nothing():
    rng, is_member = np.random.default_rng(0), np.arange(300) < 150
    accounts = [Evidence(rng.normal(size=(300, 5))) for _ in range(12)]
    scores = out_of_fold(accounts, is_member, np.zeros(300, int))
    assert np.mean(scores[is_member, None] > scores[~is_member]) < 0.56
    telling = Evidence(rng.normal(size=(300, 1)) + 2 * is_member[:, None])
    scores = out_of_fold([*accounts[:3], telling], is_member, np.zeros(300, int))
    assert np.mean(scores[is_member, None] > scores[~is_member]) > 0.88


def test_reference_models_were_trained_on_the_images_that_they_claim():
    target = reseeded(TARGETS["smoke"].fine_tuned, 3)
    job = InferMembership(target, (LossThreshold(), LiRA()), references=2)
    case, is_member = job.case()
    flags = [is_member, *case.references.trained_on]
    for model, trained_on in zip([target, *job.reference_models()], flags, strict=True):
        seen = {image.tobytes() for image in model.data.load().images}
        assert [image.tobytes() in seen for image in case.candidates.images] == trained_on.tolist()
    assert measure({"toy": [job]}).attack.tolist() == ["loss", "lira"]
