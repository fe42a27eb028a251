"""Deciding how to read the user's images: by what they state, and by what the model fits."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from mi_lib.auditing.preprocessing import alternatives
from mi_lib.auditing.preprocessing.normalisation import BYTES, CENTRED, UNIT, Normalisation
from mi_lib.auditing.preprocessing.pipeline import Pipeline
from mi_lib.auditing.preprocessing.search import Change, Search, changed_options
from mi_lib.auditing.preprocessing.statistics_fit import StatisticsFit
from mi_lib.datasets.pictures import Pictures
from mi_lib.errors import MiLibError
from mi_lib.inversion import Target

# The standard errors by which a change must help. Options with no natural default need none.
USUAL_Z, UNUSUAL_Z = 2.0, 3.0
LEAST_Z = {
    **dict.fromkeys(["aspect", "margin", "resample", "class_names", "bgr"], USUAL_Z),
    **dict.fromkeys(["turn", "negative", "swap_channels"], UNUSUAL_Z),
}
LEAST_GAIN = 0.2  # of the loss, for a normalisation to beat a stated or a usual one
LEAST_DIVERGENCE = 0.1  # from the running statistics, to count against a stated normalisation
ALWAYS_OPEN = {"turn", "negative", "swap_channels"}


@dataclass(frozen=True)
class Calibration:
    pipeline: Pipeline
    options: set[str]  # those that the sample could tell
    normalisation_from: str  # "stated", "transform", "found" or "assumed"
    better_normalisation: str | None = None  # than the stated one, in words


def as_stated(plain: Pipeline, stated: Normalisation | None) -> Calibration:
    """What the user's numbers and code say, before the model is asked."""
    output = plain.output
    if not (output and output.normalised):
        default = CENTRED if not output else BYTES if output.scale.close_to(BYTES) else UNIT
        pipeline = replace(plain, normalisation=stated or default)
        return Calibration(pipeline, set(), "stated" if stated else "assumed")
    if stated and not any(map(stated.close_to, (UNIT, output.scale, output.scale.reversed))):
        raise MiLibError(
            f"You give {stated}, but your transform or Dataset already normalises, with about "
            f"{output.scale}. Leave mean and std out."
        )
    return Calibration(plain, set(), "transform")


def calibrate(
    model: Target, sample: Pictures, given: Calibration, choices: Sequence[Change]
) -> Calibration:
    """The usual reading that the model fits best. `choices` are further changes to try."""
    trials, origin = _Trials(model, sample, given.pipeline, choices), given.normalisation_from
    if origin == "assumed":
        return Calibration(trials.renormalised(given.pipeline), trials.options, "found")
    found = trials.best(given.pipeline)
    if not found.bgr:
        found = replace(found, normalisation=given.pipeline.normalisation)
    return Calibration(
        found, trials.options, origin, trials.doubt(found) if origin == "stated" else None
    )


def calibrate_alike(
    model: Target, sample: Pictures, start: Pipeline, first: Calibration
) -> Calibration:
    """For a second set: `start`, but for what the first could not tell, and slips in storing."""
    options = alternatives.survey(sample, start).options - {"deep_span"}
    settled = first.options - ALWAYS_OPEN
    if "resample" in options - settled:  # only these pictures need resizing
        settled -= {"margin"}
    elif not first.options:
        settled |= {"margin"}
    search = Search(model, sample, first.pipeline.overall)
    found = search.best(start, lambda now: alternatives.pixel_changes(now, options - settled))
    least_z = {name: LEAST_Z.get(name, USUAL_Z) for name in changed_options(found, start)}
    return replace(first, pipeline=search.pruned(found, start, least_z), options=options)


class _Trials:
    """The search for the first set's pipeline, from `start`."""

    def __init__(
        self, model: Target, sample: Pictures, start: Pipeline, choices: Sequence[Change]
    ) -> None:
        self._model, self._sample, self._start = model, sample, start
        self._search, survey = Search(model, sample), alternatives.survey(sample, start)
        # A Dataset's tensors are what the model saw, but for their size if that differs.
        finished = start.dataset_output and "resample" not in survey.options
        self.options = set() if finished else survey.options - {"swap_channels"}
        self._may_be_bgr = "swap_channels" in survey.options and not start.dataset_output
        spans = alternatives.deep_spans(sample) if "deep_span" in self.options else [(0, 1)]
        self._choices = [*choices, *({"deep_span": span} for span in spans)]
        self._usual: list[Change] = [
            {"normalisation": normalisation, "deep_span": span}
            for span in spans
            for normalisation in alternatives.normalisations(start.shape[0], survey.own)
        ]

    def best(
        self, origin: Pipeline, extra: Callable[[Pipeline], Sequence[Change]] | None = None
    ) -> Pipeline:
        """By margins. The normalisation is changed only by `extra`, or turned round for BGR."""

        def changes(now: Pipeline) -> list[Change]:
            orders = (now.normalisation, now.normalisation.reversed) if self._may_be_bgr else ()
            return [
                *alternatives.pixel_changes(now, self.options),
                *self._choices,
                *({"bgr": not now.bgr, "normalisation": order} for order in orders),
                *(extra(now) if extra else ()),
            ]

        least_z = LEAST_Z | ({"normalisation": USUAL_Z} if extra else {})
        return self._search.pruned(self._search.best(origin, changes), self._start, least_z)

    def renormalised(self, origin: Pipeline) -> Pipeline:
        """With a usual normalisation, unless the model shows clearly that it had another."""
        usual = self.best(origin, lambda _: self._usual)
        if not self._model.has_statistics:
            unusual = self.best(usual, alternatives.nearby_normalisations)
            return unusual if self._far_better(unusual, usual) else usual
        fit = StatisticsFit(self._model, self._sample, usual)
        closest = fit.closest([usual, *(replace(usual, **change) for change in self._usual)])
        fitted = fit.fitted(closest)
        is_unusual = fit.divergence(fitted) < fit.divergence(closest) / 2 - LEAST_DIVERGENCE / 20
        # Frozen layers remember other data, and augmentation shifts it, so margins have a veto.
        for rival in [fitted, closest] if is_unusual else [closest]:
            if self._search.advantage(usual, rival) < USUAL_Z:
                return usual if rival.overall.close_to(usual.overall) else self.best(rival)
        return usual

    def doubt(self, stated: Pipeline) -> str | None:
        """In words, how another normalisation suits the model clearly better, if one does."""
        rival, search = self.renormalised(stated), self._search
        if rival.normalisation == stated.normalisation:
            return None
        signs, advantage = [], search.advantage(rival, stated)
        if self._model.has_statistics:
            ours, theirs = (
                StatisticsFit(self._model, self._sample, p).divergence(p) for p in (stated, rival)
            )
            # Alone the statistics must be plain; with the margins behind them, less will do.
            if ours > (2 if advantage >= USUAL_Z else 10) * theirs + LEAST_DIVERGENCE:
                signs.append(f"its BatchNorm divergence falls from {ours:.2g} to {theirs:.2g}")
        if self._far_better(rival, stated):
            gain = 1 - search.loss(rival) / search.loss(stated)
            signs.append(f"its loss on a sample falls by {gain:.0%}")
        return (
            f"{rival.normalisation} suit the model better: {', and '.join(signs)}"
            if signs
            else None
        )

    def _far_better(self, rival: Pipeline, held: Pipeline) -> bool:
        clearly = self._search.advantage(rival, held) >= UNUSUAL_Z
        return clearly and self._search.loss(rival) < (1 - LEAST_GAIN) * self._search.loss(held)
