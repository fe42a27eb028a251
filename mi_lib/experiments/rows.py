"""Which rows each table has. `tables.measure` turns them into a data frame."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from mi_lib.datasets import ImageSet
from mi_lib.datasets.augment import Warp
from mi_lib.experiments.study import CEILING, FLOOR, Row, Study
from mi_lib.experiments.suite import Suite
from mi_lib.inversion import ATTACKS, Attack, PatchDiffusion, PatchMI
from mi_lib.models import Schedule, TrainClassifier
from mi_lib.models.defences import TrainFolded, TrainPrivately, TrainSmoothed

BASELINES, PATCH_ATTACKS = ("bmi", "gmi", "vmi"), ("patch-mi", "patch-diffusion")
LAMBDAS, KL_WEIGHTS = (50, 10, 5, 2), (1e-1, 1e-3, 1e-7, 1e-13)  # Table IV's
EPSILONS = (8, 4, 1)
OVERFITTED = "overfitted (control)"


def with_controls(study: Study, attacks: Iterable[str] | Mapping[str, Attack]) -> list[Row]:
    """A row for each named attack, or for each setting → attack, then the two control rows."""
    if isinstance(attacks, Mapping):
        rows = [Row(study, attack, setting) for setting, attack in attacks.items()]
    else:
        rows = [Row(study, name) for name in attacks]
    return [*rows, Row(study, CEILING, "control"), Row(study, FLOOR, "control")]


def reconstructions(rows: Iterable[Row], name: str) -> dict[str, ImageSet]:
    """Each attack's images, under `name` filled in from its row, as in "{attack}: {setting}"."""
    attacked = [row for row in rows if row.source not in (CEILING, FLOOR)]
    return {name.format(**row.heading): row.images.load() for row in attacked}


def _patch_mi(study: Study) -> PatchMI:
    attack = study.attack("patch-mi")
    assert isinstance(attack, PatchMI)
    return attack


def table1(suite: Suite) -> list[Row]:
    """Every attack on every handwriting target, and on digits what the paper lacks."""
    digits, *others = suite.handwriting.values()
    repeats = [digits.seeded(digits.seed + offset) for offset in range(suite.seeds)]
    rows = [Row(study, name) for name in ATTACKS for study in repeats]
    rows += with_controls(digits, []) + digit_variations(suite)
    return rows + [row for study in others for row in with_controls(study, list(ATTACKS))]


def digit_variations(suite: Suite) -> list[Row]:
    study, rows = suite.handwriting["digits"], []
    patch_mi = _patch_mi(study)
    if suite.variations:
        # A second view doubles a step's passes, and these keep the budget.
        viewed = [study.attack(name, scale=0.5, view=patch_mi.view) for name in BASELINES]
        rows += [Row(study, attack, "with transform") for attack in viewed]
        bare = replace(_plain_gan(patch_mi), identity_weight=30.0, view=None, logit_weight=0.0)
        rows.append(Row(study, study.attack(bare, scale=1 + patch_mi.view_share), "eq. 15 alone"))
        rows.append(Row(study, study.attack(patch_mi, scale=3), "3× budget"))
    if suite.other_aux:
        other = replace(study, aux=suite.other_aux)
        rows += [Row(other, name, "handwritten aux") for name in PATCH_ATTACKS]
    if suite.wide_target:
        wide = replace(study, target=suite.wide_target)
        attacks = [wide.attack(name, wide.ablation_scale) for name in PATCH_ATTACKS]
        rows += [Row(wide, attack, "full width") for attack in attacks]
    return rows


def table2(suite: Suite) -> list[Row]:
    """Patch-MI with and without its two ideas, on letters where the profile has them."""
    study = suite.handwriting.get("letters", suite.handwriting["digits"])
    full = _patch_mi(study)
    whole = replace(full, patch=study.target.size, padding=0)
    settings = {
        "whole image": replace(whole, view=None),
        "whole image + transform": whole,
        "patches": replace(full, view=None),
        "patches + transform": full,
    }
    return with_controls(study, settings)


def table3(suite: Suite) -> list[Row]:
    """Every attack on photographs."""
    return with_controls(suite.photos, list(ATTACKS))


def table4(suite: Suite) -> list[Row]:
    """Accuracy against realism: Patch-MI's λ and VMI's w."""
    study, scale = suite.photos, suite.photos.ablation_scale
    by_lambda = {
        f"λ = {weight}": study.attack("patch-mi", scale, identity_weight=float(weight))
        for weight in LAMBDAS
    }
    by_w = {f"w = {w:g}": study.attack("vmi", scale, kl_weight=w) for w in KL_WEIGHTS}
    ours = {"default": study.attack("patch-diffusion", scale)}
    return with_controls(study, by_lambda | by_w | ours)


def table5(suite: Suite) -> list[Row]:
    """The patch attacks on five architectures."""
    study = suite.photos
    return [
        Row(replace(study, target=target), study.attack(name, study.ablation_scale))
        for name in PATCH_ATTACKS
        for target in (study.target, *suite.architectures)
    ] + with_controls(study, [])


def defended_targets(suite: Suite) -> dict[str, TrainClassifier]:
    target = suite.undefended.target
    plain = replace(target, data=replace(target.data, part="members"))
    private = vars(replace(plain, norm="group", schedule=suite.private_schedule))
    memorise = Schedule(epochs=60, learning_rate=0.02, batch_size=20, weight_decay=0)
    return {
        "undefended": plain,
        "label smoothing 0.1": TrainSmoothed(**vars(plain), smoothing=0.1),
        "BatchNorm folded": TrainFolded(**vars(plain)),
        "GroupNorm, not private": replace(plain, norm="group"),
        **{f"DP-SGD, ε = {e}": TrainPrivately(**private, epsilon=e, delta=1e-5) for e in EPSILONS},
        OVERFITTED: replace(plain, data=replace(plain.data, per_class=10), schedule=memorise),
    }


def defences(suite: Suite) -> list[Row]:
    """Class leakage and both member tests. Patch-MI joins where the paper makes its claim."""
    study, targets = suite.undefended, defended_targets(suite)
    grouped = {setting: target for setting, target in targets.items() if target.norm == "group"}
    return [
        Row(replace(study, target=target), study.attack(name, study.ablation_scale), setting, True)
        for name, attacked in [("patch-diffusion", targets), ("patch-mi", grouped)]
        for setting, target in attacked.items()
    ] + with_controls(study, [])


def _plain_gan(attack: PatchMI) -> PatchMI:
    """Without the terms that eq. 15 does not have."""
    return replace(attack, statistics_weight=0, diversity_weight=0, margin=0)


def figure3(suite: Suite) -> list[Row]:
    """GANs on the digits themselves with λ = 0, which shows the discriminator's effect alone."""
    study = suite.handwriting["digits"]
    gan = replace(
        _plain_gan(_patch_mi(study)), identity_weight=0, drawing_crops=Warp(), batch_size=40,
        learning_rate=2e-3, discriminator_width=128,
    )  # fmt: skip
    on_digits = replace(study, aux=study.target.data)
    whole = replace(gan, patch=study.target.size)
    return [Row(on_digits, gan, "8×8 patches"), Row(on_digits, whole, "whole images")]


def diffusion_ablation(suite: Suite) -> list[Row]:
    """Patch diffusion with one part changed at a time, on fewer images and levels."""
    study = suite.handwriting["digits"]
    scale = study.ablation_scale
    full = study.attack("patch-diffusion", scale)
    assert isinstance(full, PatchDiffusion)
    short = replace(full.prior, steps=max(2, round(full.prior.steps * scale**2)))
    priors = [replace(short, dilations=d) for d in [(0, 0, 0), short.dilations, (1, 2, 4)]]
    settings = {
        "all parts": full,
        "no statistics": replace(full, statistics_weight=0.0),
        "no logit term": replace(full, logit_weight=0.0),
        "no momentum": replace(full, momentum=0.0),
        "no transform": replace(full, view=None),
        "gradient skips denoiser": replace(full, through_denoiser=False),
        "no margin": replace(full, margin=0.0),
        "no consensus": replace(full, consensus=0.0),
    } | {f"field {prior.receptive_field} px": replace(full, prior=prior) for prior in priors}
    return with_controls(replace(study, per_class=max(4, round(study.per_class * scale))), settings)
