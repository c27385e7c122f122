"""A model, its optimizer and its schedule, with the shapes that PyTorch gives them."""

import sys
from collections import OrderedDict, defaultdict
from types import SimpleNamespace

import numpy as np
import pytest

from tests.runtime.ranks import move


class Storage:
    def __init__(self, raw):
        self.raw = raw

    def data_ptr(self):
        return self.raw.ctypes.data


class Tensor:
    """As in PyTorch, its numbers are no attribute, and an array that views them has it as base."""

    __slots__ = ("__dict__", "__weakref__", "cells", "grad", "requires_grad", "storage")
    layout, device, is_quantized, is_leaf = "torch.strided", "cpu", False, True
    shape = property(lambda self: self.cells.shape)
    dtype = property(lambda self: self.cells.dtype)
    __array_interface__ = property(lambda self: self.cells.__array_interface__)

    def __init__(self, cells):
        self.cells, self.grad, self.requires_grad = cells, None, False
        self.storage = Storage(cells.reshape(-1).view("u1"))

    def __reduce_ex__(self, _):
        raise TypeError("PyTorch's own pickle would be a copy, and differ between ranks")

    def detach(self):
        return self

    cpu = resolve_conj = resolve_neg = detach

    def to(self, _):
        return self

    def numpy(self):
        return np.asarray(self)

    def untyped_storage(self):
        return self.storage

    def data_ptr(self):
        return self.cells.ctypes.data

    def stride(self):
        return self.cells.strides

    def set_(self, storage, offset=0, shape=None, strides=None):
        size = self.cells.itemsize
        strides = strides and [size * each for each in strides]
        shape = storage.raw.shape if shape is None else shape
        self.cells = np.ndarray(shape, self.dtype, storage.raw, offset * size, strides)
        self.storage = storage
        return self


@pytest.fixture(autouse=True)
def _torch(monkeypatch):
    torch = SimpleNamespace(
        Tensor=Tensor,
        nn=SimpleNamespace(Parameter=Tensor),
        uint8=np.uint8,
        empty=lambda shape, dtype: Tensor(np.empty(shape, dtype)),
        from_numpy=Tensor,
    )
    monkeypatch.setitem(sys.modules, "torch", torch)


class Module:
    def __init__(self):
        self._parameters = OrderedDict(weight=Tensor(np.ones(5000)))

    def __setstate__(self, state):
        vars(self).update(state)


class Optimizer:
    def __init__(self, params):
        self.state, self.param_groups = defaultdict(dict), [{"params": list(params), "lr": 0.5}]

    def __getstate__(self):
        return {"state": self.state, "param_groups": self.param_groups}

    def __setstate__(self, state):
        vars(self).update(state)

    def step(self):
        (group,) = self.param_groups
        for param in group["params"]:
            momentum = self.state[param].setdefault("momentum", Tensor(np.zeros(param.shape)))
            momentum.cells += param.cells
            param.cells -= group["lr"] * momentum.cells


class Training:
    def __init__(self):
        model = Module()
        self.weight = model._parameters["weight"]
        self.cells = self.weight.cells
        self.optimizer = optimizer = Optimizer([self.weight])
        optimizer.step = lambda: Optimizer.step(optimizer)  # A scheduler wraps it like this.
        self.scheduler = SimpleNamespace(optimizer=optimizer, gamma=0.9)
        self.fields = {"model": model, "optimizer": optimizer, "scheduler": self.scheduler}

    def step(self):
        self.optimizer.step()
        self.scheduler.optimizer.param_groups[0]["lr"] *= self.scheduler.gamma


def test_training_goes_on_in_the_setups_own_parameters_with_the_optimizers_history():
    undisturbed, old, new = Training(), [Training(), Training()], [Training()]
    move([each.fields for each in old], [new[0].fields], step=lambda rank: old[rank].step())
    for training in (undisturbed, undisturbed, *new):
        training.step()
    assert new[0].weight.cells is new[0].cells
    assert "step" in vars(new[0].optimizer)
    assert (new[0].cells == undisturbed.cells).all()
