"""A second torch device, "far", for tests on a machine with no GPU.

Its tensors hold real numbers on the CPU. As a GPU's do, they refuse to mix with the CPU's and to
become numpy arrays. Registering a device cannot be undone, so use it in a process of its own.
"""

import torch
from torch.utils import backend_registration
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

aten = torch.ops.aten
reads = []
"""One entry each time that a value leaves the device, which makes a real one wait."""
missing = set()
"""Operations that the device refuses."""
_MAY_MIX = (aten.copy_.default, aten.index.Tensor)


class _Backend(backend_registration._DummyBackendModule):
    def get_amp_supported_dtype(self):
        return [torch.bfloat16]

    def manual_seed_all(self, seed):
        pass

    def _is_in_bad_fork(self):
        return False


backend_registration._setup_privateuseone_for_python_backend("far", _Backend())
DEVICE = torch.device("far:0")


class Far(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, values):
        layout = {"strides": values.stride(), "storage_offset": values.storage_offset()}
        wrapper = torch.Tensor._make_wrapper_subclass(
            cls, values.shape, dtype=values.dtype, device=DEVICE, **layout
        )
        wrapper.held = values
        return wrapper

    def __getitem__(self, key):
        return super().__getitem__(torch.as_tensor(key) if isinstance(key, list) else key)

    def __reduce_ex__(self, protocol):
        return self.held.__reduce_ex__(protocol)

    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        return _dispatch(operation, args, kwargs or {})


def _near(leaf):
    return leaf.held if isinstance(leaf, Far) else leaf


def _dispatch(operation, args, kwargs):
    tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
    near = [tensor for tensor in tensors if not isinstance(tensor, Far)]
    is_far, target = len(near) < len(tensors), kwargs.get("device")
    if not is_far and (target is None or target.type == "cpu"):
        return operation(*args, **kwargs)
    if operation in missing:
        raise NotImplementedError(f"{operation} is not implemented for this device.")
    if is_far and operation not in _MAY_MIX and any(tensor.ndim for tensor in near):
        raise RuntimeError(f"{operation} got tensors on two devices.")
    leaves = target is not None and target.type == "cpu"
    if leaves or operation is aten._local_scalar_dense.default:
        reads.append(operation)
    if operation is aten.convolution_overrideable.default:
        operation = aten.convolution.default
    elif operation is aten.convolution_backward_overrideable.default:
        biases = [args[0].shape[1]]
        operation, args = aten.convolution_backward.default, (*args[:3], biases, *args[3:])
    args, kwargs = tree_map(_near, (args, kwargs))
    result = operation(*args, **kwargs | ({"device": torch.device("cpu")} if target else {}))
    given = {id(_near(tensor)): tensor for tensor in tensors}

    def wrap(leaf):
        if not isinstance(leaf, torch.Tensor) or leaves:
            return leaf
        if leaf.dtype == torch.float64:
            raise TypeError(f"{operation} made float64, which MPS lacks.")
        return given[id(leaf)] if operation._schema.is_mutable and id(leaf) in given else Far(leaf)

    return tree_map(wrap, result)


class Emulation(TorchDispatchMode):
    """Inside it, tensors can be made on the device, and this package accepts its name."""

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        return _dispatch(operation, args, kwargs or {})


def install():
    from engiopt_flow.harness import load, settings

    generator, tensor = torch.Generator, torch.tensor
    torch.Generator = type("Generator", (generator,), {"__new__": lambda *_: generator()})
    torch.tensor = lambda data, device=None, **more: tensor(data, **more).to(device or "cpu")
    settings.resolve_device = load.resolve_device = lambda device: device
    return Emulation()
