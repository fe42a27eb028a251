"""F⁻¹ ΔW for one layer, with F = Σ GᵢGᵢᵀ in two Kronecker factors (K-FAC, Shampoo)."""

import torch
from torch import Tensor

from mi_lib.hardware import drawing_from, random_stream

WIDEST = 4608  # wider inputs are whitened in blocks, so that a factor takes at most 85 MB
STRIP = 768  # columns of a factor's lower triangle that one product fills


class Curvature:
    """Sums A = Σ GᵀG and S = Σ GGᵀ, where G = δᵀa is an image's gradient at the layer."""

    def __init__(self, change: Tensor, damping: float) -> None:
        """`change` is ΔW, as groups × outputs × inputs; `damping` a share of a mean diagonal."""
        self._damping = damping
        self._basis = _adapter_basis(change)
        self._change = change = change if self._basis is None else change @ self._basis.mT
        groups, outputs, _ = change.shape
        widths = [block.shape[2] for block in _blocks(change)]
        self._inputs = [change.new_zeros(groups, width, width) for width in widths]
        self._outputs = change.new_zeros(groups, outputs, outputs)

    def add(self, a: Tensor, delta: Tensor) -> None:
        """Both are groups × images × positions × width. G is formed only if it is smaller."""
        a = a if self._basis is None else a @ self._basis.mT.to(a.dtype)
        if a.shape[2] > delta.shape[3]:
            left = right = delta.mT @ a
            self._outputs += (left @ left.mT).sum(dim=1, dtype=torch.float32)
        else:
            left, right = (delta @ delta.mT) @ a, a
            _add_lower(self._outputs, (a @ a.mT) @ delta, delta)
        for factor, *pair in zip(self._inputs, _blocks(left), _blocks(right), strict=True):
            _add_lower(factor, *pair)

    def solve(self) -> Tensor:
        """V, such that an image's score is ⟨G, V⟩. It frees the factors."""
        damping = self._damping
        change, outputs = self._change.cpu(), _root(self._outputs.cpu(), damping)
        inputs = [_root(self._inputs.pop(0).cpu(), damping) for _ in range(len(self._inputs))]

        def whiten(matrix: Tensor, back: bool) -> Tensor:
            divide = torch.linalg.solve_triangular
            blocks = [
                divide(root if back else root.mT, block, upper=not back, left=False)
                for root, block in zip(inputs, _blocks(matrix), strict=True)
            ]
            return divide(outputs.mT if back else outputs, torch.cat(blocks, dim=2), upper=back)

        direction = whiten(_flattened(whiten(change, back=False)), back=True)
        direction = (direction / direction.norm().clamp(min=1e-30)).to(self._change.device)
        return direction if self._basis is None else direction @ self._basis


def _adapter_basis(change: Tensor) -> Tensor | None:
    """The few input directions that a merged low-rank adapter (LoRA) could learn along."""
    if len(change) > 1 or min(change.shape[1:]) < 16:
        return None
    with drawing_from(random_stream(0)):
        _, values, basis = torch.svd_lowrank(change[0].cpu(), min(130, min(change.shape[1:]) // 2))
    drops = values[:-1] / values[1:].clamp(min=1e-30)
    return basis.T[None, : int(drops.argmax()) + 1].to(change.device) if drops.max() > 10 else None


def _blocks(matrix: Tensor) -> tuple[Tensor, ...]:
    return matrix.chunk(-(-matrix.shape[-1] // WIDEST), dim=-1)


def _add_lower(factor: Tensor, left: Tensor, right: Tensor) -> None:
    """The lower triangle of Σ leftᵀ right, which is all that Cholesky reads, at half the cost."""
    left, right = left.flatten(1, 2).mT.contiguous(), right.flatten(1, 2)
    for start in range(0, factor.shape[1], STRIP):
        columns = slice(start, start + STRIP)
        factor[:, start:, columns] += left[:, start:] @ right[:, :, columns].contiguous()


def _root(factor: Tensor, damping: float) -> Tensor:
    """The Cholesky factor of the damped matrix, scaled to a unit mean diagonal."""
    diagonal = factor.diagonal(dim1=1, dim2=2)
    factor.nan_to_num_(0, 0, 0).div_(diagonal.mean().clamp(min=1e-30))
    while True:
        diagonal += damping
        root, failed = torch.linalg.cholesky_ex(factor)
        if not failed.any():
            return root
        damping *= 4  # bf16's rounding can outweigh it when the images are few


def _flattened(whitened: Tensor) -> Tensor:
    """Each singular value s becomes s / (s² + mean s²).

    The large ones are what all of a class's images share, members or not.
    """
    if whitened.shape[1] > whitened.shape[2]:
        return _flattened(whitened.mT).mT
    whitened = whitened / whitened.norm().clamp(min=1e-30)
    gram = whitened @ whitened.mT
    gram.diagonal(dim1=1, dim2=2).add_(1 / gram[..., 0].numel())
    return torch.linalg.solve(gram, whitened)
