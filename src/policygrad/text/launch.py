"""Joins the other processes that `accelerate launch` or `torchrun` has started."""

import atexit
from collections.abc import Iterable

import torch
from torch import Tensor

from policygrad.crew import ALONE, Crew
from policygrad.errors import optional
from policygrad.meeting import launched_as


def join(device: torch.device) -> Crew:
    if launched_as() is None:
        return ALONE
    accelerate = optional("accelerate", "text")
    state = accelerate.PartialState(cpu=device.type == "cpu")  # it also picks this process's GPU
    # Gloo's threads would otherwise abort the interpreter as it exits.
    atexit.register(state.destroy_process_group)
    return Crew(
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
