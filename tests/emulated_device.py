"""A device that isn't there: its tensors claim to be on it, and hold their data on the CPU.

It refuses what a GPU would: mixed devices, NumPy's reach, float64 as MPS does, and a fused
optimiser whose tensors differ in their strides.
"""

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

aten = torch.ops.aten
DEVICE, CPU = torch.device("meta"), torch.device("cpu")
MAY_MIX = {aten._to_copy, aten.copy_, aten.index, aten.index_put_}


class OnDevice(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, held):
        if held.dtype == torch.float64:
            raise TypeError("this device has no float64")
        like = {"strides": held.stride(), "storage_offset": held.storage_offset()}
        made = cls._make_wrapper_subclass(cls, held.shape, dtype=held.dtype, device=DEVICE, **like)
        made.held = held
        return made

    def __tensor_flatten__(self):
        return ["held"], None

    @staticmethod
    def __tensor_unflatten__(inner, *_):
        return OnDevice(inner["held"])

    def __deepcopy__(self, memo):
        made = self.detach().clone().requires_grad_(self.requires_grad)
        made._is_param = getattr(self, "_is_param", False)
        return memo.setdefault(id(self), made)

    def __format__(self, how):
        return format(self.item(), how)

    @classmethod
    def __torch_dispatch__(cls, function, types, arguments=(), keywords=None):
        return run(function, arguments, keywords or {})


def run(function, arguments, keywords):
    tensors = [t for t in tree_leaves((arguments, keywords)) if isinstance(t, torch.Tensor)]
    there, target = any(isinstance(t, OnDevice) for t in tensors), keywords.get("device")
    if not there and target != DEVICE:
        return function(*arguments, **keywords)
    mixed = any(t.dim() and not isinstance(t, OnDevice) for t in tensors)
    indexed_there = function.overloadpacket is aten.index and not isinstance(tensors[0], OnDevice)
    if mixed and (function.overloadpacket not in MAY_MIX or indexed_there) and not target:
        raise RuntimeError(f"{function} has tensors on two devices")
    if "_fused_" in str(function):
        for alike in zip(*arguments[:4], strict=True):
            strides = {tuple(s for s, n in zip(t.stride(), t.shape) if n > 1) for t in alike}  # noqa: B905
            if len(strides) > 1:
                raise RuntimeError(f"{function} has tensors of different strides")
    plain, options = tree_map(lambda t: getattr(t, "held", t), (arguments, keywords))
    result = function(*plain, **options | ({"device": CPU} if target else {}))
    if target == CPU:
        return result
    given = {id(getattr(t, "held", t)): t for t in tensors}

    def wrapped(t):
        return given.get(id(t)) if id(t) in given else OnDevice(t) if torch.is_tensor(t) else t

    return tree_map(wrapped, result)


class Emulating(TorchDispatchMode):
    """Without it, a tensor that moves to the device would lose its data."""

    def __torch_dispatch__(self, function, types, arguments=(), keywords=None):
        return run(function, arguments, keywords or {})
