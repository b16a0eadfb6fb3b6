"""What can be shown of the GPU path without a GPU."""

import contextlib
import gc
import subprocess
import sys
import weakref
from pathlib import Path
from unittest import mock

import pytest
import torch
from support import SHAPE, make
from torch.utils import backend_registration
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from engiopt_flow.harness.seeding import convolves_in_tf32, repeatable
from engiopt_flow.networks.graphs import Replay


@pytest.mark.skipif(
    not hasattr(backend_registration, "_DummyBackendModule"), reason="this torch emulates no device"
)
def test_every_generator_on_an_emulated_second_device():
    script = Path(__file__).with_name("on_second_device.py")
    arguments = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", str(script)]
    result = subprocess.run(arguments, capture_output=True, text=True, timeout=900)
    assert result.returncode == 0, result.stdout[-5000:]


class Recording(TorchDispatchMode):
    """Stands for a CUDA graph: it repeats each operation on the very tensors that it recorded."""

    made = []

    def __init__(self):
        super().__init__()
        self.operations, self.replays = [], 0
        self.made.append(weakref.ref(self))

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        assert not gc.isenabled(), "collecting an old graph would abort the recording"
        assert operation is not torch.ops.aten._local_scalar_dense.default, "it would wait"
        result = operation(*args, **kwargs or {})
        self.operations.append((operation, args, kwargs or {}, result))
        return result

    def replay(self):
        self.replays += 1
        for operation, args, kwargs, recorded in self.operations:
            fresh = operation(*args, **kwargs)
            for old, new in zip(tree_leaves(recorded), tree_leaves(fresh), strict=True):
                if isinstance(old, torch.Tensor) and old.data_ptr() != new.data_ptr():
                    old.copy_(new)


@pytest.fixture
def graphs(monkeypatch):
    Recording.made.clear()
    monkeypatch.setattr(torch.cuda, "CUDAGraph", Recording)
    monkeypatch.setattr(torch.cuda, "graph", lambda graph, stream: graph)
    monkeypatch.setattr(torch.cuda, "stream", lambda _: contextlib.nullcontext())
    for name in ("Stream", "current_stream"):
        monkeypatch.setattr(torch.cuda, name, mock.Mock)
    return Recording.made


@pytest.mark.parametrize("backbone", ["compact", "conv", "unet"])
def test_replays_follow_new_conditions_and_weights_without_recording_again(graphs, backbone):
    model = make("cfm", backbone=backbone, layers=1, steps=3)
    replay = Replay()
    for round_, rows in enumerate((3, 2, 3, 2)):
        for weight in model.network.parameters():
            weight.data.add_(0.01 * torch.randn_like(weight))
        conditions = model.spec.parse({"volfrac": 0.2 + 0.1 * round_}, rows=rows)
        samples = []
        for model._replay in (None, replay):
            samples.append(model.sample(conditions, round_))
        torch.testing.assert_close(*samples)
    # For each batch size, the conditions once for a solve, and the network once for a step.
    assert [graph().replays for graph in graphs] == [2, 6, 2, 6]
    assert samples[0].shape == (2, *SHAPE)


def test_graphs_are_freed_with_their_model_and_not_by_a_later_collection(graphs):
    model = make("cfm", steps=1)
    model._replay = Replay()
    gc.disable()
    try:
        model.sample(model.spec.parse({}), 0)
        del model
        assert [graph() for graph in graphs] == [None, None]
    finally:
        gc.enable()


def test_kernels_are_deterministic_inside_a_run_and_as_before_outside(monkeypatch):
    cudnn = torch.backends.cudnn
    monkeypatch.setattr(cudnn, "benchmark", True)
    with repeatable(1, 0):
        assert (cudnn.deterministic, cudnn.benchmark) == (True, False)
    assert (cudnn.deterministic, cudnn.benchmark) == (False, True)


@pytest.mark.skipif(not hasattr(torch.backends.cudnn, "conv"), reason="needs torch 2.9")
def test_the_newer_precision_flag_is_read():
    assert convolves_in_tf32()
    torch.backends.cudnn.conv.fp32_precision = "ieee"
    try:
        assert not convolves_in_tf32()
    finally:
        torch.backends.cudnn.conv.fp32_precision = "tf32"


def test_compiling_leaves_training_alone(monkeypatch):
    monkeypatch.setattr(torch, "compile", lambda *_, **__: mock.Mock(side_effect=LookupError))
    model = make("cfm", backbone="unet", layers=1, compiled=True)
    level = model._level(torch.ones(1))
    model.network.given(torch.ones(1, 4))(torch.ones(1, *SHAPE), level).sum().backward()
    with pytest.raises(LookupError):
        model.sample(model.spec.parse({}), 0)
