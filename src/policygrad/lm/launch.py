"""Joins the other processes that `accelerate launch` or `torchrun` has started."""

import atexit
from collections.abc import Iterable

import torch
from torch import Tensor

from policygrad.backend.processes import ALONE, ProcessGroup
from policygrad.config.rendezvous import launched_as
from policygrad.errors import optional


def join(device: torch.device) -> ProcessGroup:
    if launched_as() is None:
        return ALONE
    accelerate = optional("accelerate", "text")
    state = accelerate.PartialState(cpu=device.type == "cpu")  # it also picks this process's GPU
    # Gloo's threads would otherwise abort the interpreter as it exits.
    atexit.register(state.destroy_process_group)
    return ProcessGroup(
        state.process_index, state.num_processes, lambda own: accelerate.utils.gather_object([own])
    )


def add_gradients(weights: Iterable[Tensor]) -> None:
    """Leave the sum over processes on each."""
    sums = []
    for weight in weights:
        if weight.grad is None:
            weight.grad = torch.zeros_like(weight)
        sums.append(torch.distributed.all_reduce(weight.grad, async_op=True))
    for each in sums:
        each.wait()


def take_leaders(tensors: Iterable[Tensor]) -> None:
    for tensor in tensors:
        torch.distributed.broadcast(tensor.detach(), 0)
