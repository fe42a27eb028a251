"""`Objective`: a list of loss terms, bound to a target."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from mi_lib.inversion.losses import Batch, Term
from mi_lib.inversion.target import Target

ENOUGH_CLASSES = 10  # in a batch, for its statistics to resemble those of all classes together


class Objective:
    """The weighted sum of the terms, less those that need statistics which the target lacks."""

    def __init__(self, terms: Iterable[Term], target: Target, background: float | None) -> None:
        usable = [term for term in terms if target.has_statistics or not term.needs_statistics]
        self.terms = [term for term in usable if term.weight]
        self.measures_statistics = any(term.needs_statistics for term in self.terms)
        self._target, self._background = target, background

    def __call__(
        self, images: Tensor, labels: Tensor, rng: torch.Generator, wanted: int | None = None
    ) -> Tensor:
        """The mean loss of N×C×H×W images.

        Rows after the first `wanted` are fillers. Few as they are, each of their classes counts
        as much as a wanted one.
        """
        if not self.terms:
            return images.new_zeros(())
        batch = self._observe(images[:wanted], labels[:wanted], rng)
        if len(batch.labels) == len(labels):
            return self._sum(batch)
        fillers = self._observe(images[wanted:], labels[wanted:], rng)
        share = self._class_count(fillers.labels) / self._class_count(labels)
        moments = batch.moments and fillers.moments and batch.moments.mixed(fillers.moments, share)
        own, filling = (self._sum(replace(part, moments=moments)) for part in (batch, fillers))
        return own.lerp(filling, share)

    def summed_over(
        self, images: Tensor, labels: Tensor, rngs: Sequence[torch.Generator]
    ) -> Tensor:
        """The sum of the losses of K separate batches, K×N×C×H×W, from one pass of them all."""
        if not self.terms:
            return images.new_zeros(())
        target, measure = self._target, self.measures_statistics
        logits, moments = target.observe_parts(images.flatten(0, 1), len(rngs), measure)
        parts = zip(images, labels, logits.chunk(len(rngs)), moments, rngs, strict=True)
        batches = [
            Batch(x, y, z, statistics, self._background, target, rng)
            for x, y, z, statistics, rng in parts
        ]
        return torch.stack([term.weight * term.summed_over(batches) for term in self.terms]).sum()

    def filler_classes(self, labels: Tensor, rng: torch.Generator) -> Tensor:
        """Absent classes, at random, where the statistics need more than `labels` has."""
        if not self.measures_statistics:
            return labels[:0]
        present, order = labels.unique().cpu(), torch.randperm(self._target.classes, generator=rng)
        absent = order[~torch.isin(order, present)]
        return absent[: max(0, ENOUGH_CLASSES - len(present))].to(labels.device)

    def with_fillers(self, labels: Tensor, rng: torch.Generator, most: int) -> Tensor:
        """`labels`, and then those of two throwaway images of each filler class."""
        return torch.cat([labels, self.filler_classes(labels, rng).repeat(2)[:most]])

    def _class_count(self, labels: Tensor) -> Tensor:
        """`len(labels.unique())`, for which the host would wait."""
        return torch.zeros(self._target.classes, device=labels.device).scatter_(0, labels, 1).sum()

    def _observe(self, images: Tensor, labels: Tensor, rng: torch.Generator) -> Batch:
        logits, moments = self._target.observe(images, self.measures_statistics)
        return Batch(images, labels, logits, moments, self._background, self._target, rng)

    def _sum(self, batch: Batch) -> Tensor:
        return torch.stack([term.weight * term(batch) for term in self.terms]).sum()
