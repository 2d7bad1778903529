"""This process's device, and its place among the ranks that torchrun started."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from datetime import timedelta
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import distributed, nn

from divshift import progress
from divshift.config import Training
from divshift.errors import InputError, first_line

Value = TypeVar("Value")

# NCCL's own ten minutes are too few for a rank that reads from a slow bucket. If one dies, torchrun ends the others.
LONGEST_WAIT = timedelta(hours=12)
NVIDIA_DRIVER = Path("/dev/nvidiactl")


def _is_usable(gpu: torch.device, required: bool) -> bool:
    """Try to run a kernel, since PyTorch also calls a GPU available that it has no kernels for."""
    try:
        return bool(torch.ones(1, device=gpu).add(1).item())
    except (AssertionError, RuntimeError) as error:  # The first is from a PyTorch that was built without CUDA.
        fault = (
            f"PyTorch {torch.__version__} cannot use a GPU here ({first_line(error)}). "
            "Update the driver, or install the PyTorch that is built for this card and driver"
        )
    if required:
        raise InputError(f"training.device is cuda, but {fault}, or use auto.")
    if NVIDIA_DRIVER.exists() and os.environ.get("CUDA_VISIBLE_DEVICES") not in ("", "-1"):
        progress.say(f"Training on the CPU, which is far slower. {fault}.")
    return False


@cache
def _can_compile(device: torch.device) -> bool:
    """Try to compile a trivial function. A GPU needs a C compiler and Python's headers, which many images lack."""
    try:
        torch.compile(lambda values: values + 1)(torch.ones(2, device=device))
    except RuntimeError as error:
        progress.say(
            f"Training uncompiled, which is slower, as PyTorch cannot compile here ({first_line(error)}). "
            "Install a C compiler and Python's headers, or set training.compile = false."
        )
        return False
    return True


@contextmanager
def using_threads(count: int | None) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count or before)
    try:
        yield
    finally:
        torch.set_num_threads(before)


class Machine:
    def __init__(self, training: Training) -> None:
        gpu = torch.device(f"cuda:{os.environ.get('LOCAL_RANK', 0)}")
        self.on_gpu = training.device != "cpu" and _is_usable(gpu, required=training.device == "cuda")
        self.device = gpu if self.on_gpu else torch.device("cpu")
        # Heads and models of covariates train in less time than compiling takes.
        self.compile = training.compile and self.on_gpu and training.sees_images and not training.frozen
        self.rank = int(os.environ.get("RANK", 0))
        self.ranks = int(os.environ.get("WORLD_SIZE", 1))
        if self.on_gpu:
            torch.cuda.set_device(self.device)
            torch.backends.cudnn.benchmark = True
        if self.ranks > 1 and not distributed.is_initialized():
            distributed.init_process_group("nccl" if self.on_gpu else "gloo", timeout=LONGEST_WAIT)

    @property
    def leads(self) -> bool:
        """Only one rank writes what all of them know."""
        return self.rank == 0

    @property
    def part(self) -> tuple[int, int]:
        return self.rank, self.ranks

    def place(self, model: nn.Module) -> nn.Module:
        return model.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def for_training(self, model: nn.Module) -> Any:
        """Return a callable that shares the model's weights. On a GPU it is compiled and replayed as CUDA graphs."""
        shared = nn.parallel.DistributedDataParallel(model) if self.ranks > 1 else model
        mode = "reduce-overhead" if self.ranks == 1 else "default"
        if not (self.compile and _can_compile(self.device)):
            return shared
        # Each model of a study has its own number of classes, and PyTorch stops compiling after eight shapes.
        torch.compiler.reset()
        return torch.compile(shared, mode=mode)

    def autocast(self) -> AbstractContextManager[Any]:
        bf16 = self.on_gpu and torch.cuda.is_bf16_supported(including_emulation=False)
        return torch.autocast(self.device.type, torch.bfloat16, enabled=bf16)

    def send(self, tensor: torch.Tensor) -> torch.Tensor:
        """Copy to the device without waiting for it."""
        return tensor.pin_memory().to(self.device, non_blocking=True) if self.on_gpu else tensor

    def gather(self, value: Value) -> list[Value]:
        """Give every rank the values of all ranks. This also makes them wait for each other."""
        values = [value] * self.ranks
        if self.ranks > 1:
            distributed.all_gather_object(values, value)
        return values

    def wait(self) -> None:
        self.gather(None)

    def agree_on_buffers(self, model: nn.Module) -> None:
        """Copy the leader's batch statistics to every rank, so that all of them evaluate the model that is saved."""
        if self.ranks > 1:
            for buffer in model.buffers():
                distributed.broadcast(buffer, 0)
