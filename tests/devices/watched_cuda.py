"""A real CUDA GPU, whose operations and waits are noted as the simulator's are."""

import traceback
import warnings
from collections import Counter

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

NAME = "cuda"
operations, waits = Counter(), Counter()  # by operator, and by line of the library


class _Watcher(TorchDispatchMode):
    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        result = operator(*args, **kwargs or {})
        if any(getattr(leaf, "is_cuda", False) for leaf in tree_leaves((args, result))):
            operations[operator] += not (operator.is_view or "empty" in operator.name())
        return result


def _note_wait(message, *_):
    if "called a synchronizing" in str(message):
        frames = [frame for frame in traceback.extract_stack() if "mi_lib" in frame.filename]
        waits[frames[-1].line if frames else "outside the library"] += 1


def install():
    """torch reports each wait as a warning, so pytest must not capture those."""
    torch.cuda.set_sync_debug_mode("warn")
    warnings.filterwarnings("always", ".*synchronizing")
    warnings.showwarning = _note_wait
    torch.autograd.set_multithreading_enabled(False)
    _Watcher().__enter__()
