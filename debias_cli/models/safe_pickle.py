"""Unpickling a checkpoint's tensors and plain values, with a `Placeholder` for everything else.

torch's own safe reader refuses a whole file if a config or a history lies beside the weights. Here
no module is imported, and a pickle can call only what `_CALLS` and `_CLASSES` list.
"""

import argparse
import pickle
from collections import OrderedDict
from collections.abc import Callable, Iterable
from functools import partial
from types import SimpleNamespace
from typing import IO, Any

import torch


class Placeholder(dict[Any, Any]):
    """A harmless stand-in for a pickled object. It keeps a mapping's items, and any state."""

    name, state = "", None

    def __init__(self, *arguments: Any, **_: Any) -> None:
        if "dict" in self.name.lower() and arguments and isinstance(arguments[0], dict):
            self.update(arguments[0])

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __call__(self, *_: Any) -> "Placeholder":
        return self

    def __hash__(self) -> int:  # type: ignore[override]
        return id(self)

    def extend(self, _: Iterable[Any]) -> None:
        pass


class _Namespace(argparse.Namespace):
    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)


def _tensor(storage: Any, offset: int, size: Any, stride: Any, *rest: Any) -> torch.Tensor:
    dtype = next((each for each in rest if isinstance(each, torch.dtype)), storage.dtype)
    return torch.empty(0, dtype=dtype).set_(storage._untyped_storage, offset, size, stride)


_CALLS: dict[str, Callable[..., Any]] = {
    "torch._utils._rebuild_tensor_v2": _tensor,
    "torch._utils._rebuild_tensor_v3": _tensor,
    "torch._utils._rebuild_parameter": lambda tensor, *_: tensor,
    "torch._utils._rebuild_parameter_with_state": lambda tensor, *_: tensor,
    "torch._tensor._rebuild_from_type_v2": lambda build, _, arguments, __: build(*arguments),
    "torch.Size": tuple,
}
_CLASSES = {"collections.OrderedDict": OrderedDict, "argparse.Namespace": _Namespace}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        whole = f"{module}.{name}"
        if whole in _CALLS:
            return partial(_CALLS[whole])  # a new object, since a pickle can set attributes
        if module == "torch" and isinstance(dtype := vars(torch).get(name), torch.dtype):
            return dtype
        if whole == "torch.storage.UntypedStorage":
            return SimpleNamespace(dtype=torch.uint8)  # all that torch.load asks of it
        return _CLASSES.get(whole) or type("Placeholder", (Placeholder,), {"name": whole})

    def load(self) -> Any:
        """Unpickle, letting torch's `persistent_load` hook load only storages.

        For a module's class that hook would read source files, so the class becomes a placeholder.
        """
        if stored := getattr(self, "persistent_load", None):
            self.persistent_load = (  # type: ignore[method-assign]
                lambda key: (
                    stored(key) if key[0] == "storage" else self.find_class("torch.nn", "Module")
                )
            )
        return super().load()


def load(file: IO[bytes]) -> Any:
    """Read a file that torch.save wrote, as a zip or a bare pickle. TorchScript isn't supported."""
    module = SimpleNamespace(
        __name__=__name__, Unpickler=_Unpickler, load=lambda f, **how: _Unpickler(f, **how).load()
    )
    return torch.load(file, map_location="cpu", pickle_module=module, weights_only=False)
