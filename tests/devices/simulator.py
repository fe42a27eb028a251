"""A simulated GPU, for tests. `install()` changes torch for good, so it needs its own process.

The CPU computes the numbers. The device refuses what CUDA or Apple's MPS would: tensors of two
devices in one operation, another device's generator, `.numpy()`, float64 and uneven adaptive
pooling. It notes each operation, and each place where the host would wait. It knows nothing of
kernels, memory or speed.
"""

import traceback
from collections import Counter

import torch
from torch.utils import backend_registration
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

NAME, MEMORY = "simulated", 16 * 2**30
operations, waits = Counter(), Counter()  # by operator, and by line of the library

COPIES = {"_to_copy", "copy_"}
INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}
# Their answer, or its size, has to reach the host.
READS = {"_local_scalar_dense", "equal", "nonzero", "_unique2", "masked_select", "bincount"}
_device_generators = {}


class Remote(torch.Tensor):
    """A tensor on the device. Its numbers are in `values`."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, values):
        if values.dtype == torch.float64:
            raise TypeError("MPS has no float64.")
        layout = values.shape, values.stride(), values.storage_offset()
        remote = cls._make_wrapper_subclass(cls, *layout, dtype=values.dtype, device=f"{NAME}:0")
        remote.values_on_host = values
        return remote

    @classmethod
    def __torch_dispatch__(cls, operator, types, args=(), kwargs=None):
        return _compute(operator, args, kwargs or {})

    def _assign(self, other):
        torch._C.TensorBase.data.__set__(self, other)
        self.values_on_host = other.values_on_host

    data = property(torch.Tensor.detach, _assign)

    def tolist(self):
        return self.cpu().tolist()

    def __repr__(self):
        return f"Remote({self.values_on_host})"

    def __reduce_ex__(self, protocol):
        return self.values_on_host.__reduce_ex__(protocol)

    def __deepcopy__(self, memo):
        twin = self.detach().clone()
        is_parameter = isinstance(self, torch.nn.Parameter)
        return torch.nn.Parameter(twin, self.requires_grad) if is_parameter else twin


def _compute(operator, args, kwargs):
    name, leaves = operator.overloadpacket.__name__, tree_leaves((args, kwargs))
    tensors = [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]
    from_device = any(isinstance(tensor, Remote) for tensor in tensors)
    to_device = kwargs["device"].type == NAME if kwargs.get("device") else from_device
    generator = kwargs.get("generator")
    if generator is not None and (generator._cdata in _device_generators) != to_device:
        raise RuntimeError(f"{operator}: the generator is on another device.")
    if not (from_device or to_device):
        return operator(*args, **kwargs)

    if name == "_adaptive_avg_pool2d" and any(
        max(sides) % min(sides) for sides in zip(args[0].shape[-2:], args[1], strict=True)
    ):
        raise RuntimeError("MPS pools only sides that divide evenly.")
    on_host = [tensor for tensor in tensors if not isinstance(tensor, Remote)]
    if name in COPIES:
        downloads = not (isinstance(args[0], Remote) if name == "copy_" else to_device)
        uploads = any(t.dim() or name != "copy_" for t in on_host)
        must_wait = downloads or (uploads and not kwargs.get("non_blocking", any(args[2:])))
    else:
        indices = [i for i in args[1] if i is not None] if name in INDEXING else []
        _require_one_device(operator, args[0] if args else None, on_host, indices)
        must_wait = name in READS or any(i.is_cpu or i.dtype == torch.bool for i in indices)
    operations[operator] += not (operator.is_view or "empty" in name)
    if must_wait:
        frames = [frame for frame in traceback.extract_stack() if "mi_lib" in frame.filename]
        waits[frames[-1].line if frames else name] += 1

    args_on_host, options = tree_map_only(Remote, lambda t: t.values_on_host, (args, kwargs))
    result = operator(*args_on_host, **options | ({"device": "cpu"} if "device" in options else {}))
    given = {id(getattr(tensor, "values_on_host", tensor)): tensor for tensor in tensors}

    def placed(values):
        if operator._schema.is_mutable and id(values) in given:
            return given[id(values)]
        return Remote(values) if to_device else values

    return tree_map_only(torch.Tensor, placed, result)


def _require_one_device(operator, first, on_host, indices):
    """Only a device tensor's indices, and single numbers that are read, may stay on the host."""
    writes_host = (operator._schema.is_mutable or indices) and not isinstance(
        tree_leaves(first)[0], Remote
    )
    strays = [t for t in on_host if t.dim() and not any(t is index for index in indices)]
    if strays or (on_host and writes_host):
        raise RuntimeError(f"{operator}: expected all tensors to be on the same device.")


class _Factories(TorchDispatchMode):
    """Sees the operations that make a device tensor out of none."""

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        return _compute(operator, args, kwargs or {})


class _Backend(backend_registration._DummyBackendModule):
    def get_amp_supported_dtype(self):
        return [torch.bfloat16]

    def mem_get_info(self, device=None):
        return MEMORY, MEMORY

    def memory_reserved(self, device=None):
        return 0


def install():
    import opacus  # noqa: F401 (its annotations need the real torch.Generator)

    real = torch.Generator

    class Generators(type):
        def __instancecheck__(cls, value):
            return isinstance(value, real)

        def __call__(cls, device="cpu"):
            generator = real()
            if torch.device(device).type == NAME:
                _device_generators[generator._cdata] = generator
            return generator

    torch.Generator = Generators("Generator", (), {})
    backend_registration._setup_privateuseone_for_python_backend(NAME, _Backend())
    torch._C._set_only_lift_cpu_tensors(True)  # torch.tensor(..., device=) is then a copy
    torch.__future__.set_overwrite_module_params_on_conversion(True)
    torch.autograd.set_multithreading_enabled(False)
    _Factories().__enter__()
