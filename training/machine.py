"""This process's device, and its place among the ranks that torchrun started."""

import os
from contextlib import AbstractContextManager
from typing import Any, TypeVar

import torch
from torch import distributed, nn

from divshift.config import Training
from divshift.errors import InputError

Value = TypeVar("Value")


class Machine:
    def __init__(self, training: Training) -> None:
        if training.device == "cuda" and not torch.cuda.is_available():
            raise InputError("training.device is cuda, but PyTorch finds no GPU. Check the driver, or use auto.")
        self.on_gpu = training.device != "cpu" and torch.cuda.is_available()
        self.device = torch.device(f"cuda:{os.environ.get('LOCAL_RANK', 0)}" if self.on_gpu else "cpu")
        # Heads and models of covariates train in less time than compiling takes.
        self.compile = training.compile and self.on_gpu and training.sees_images and not training.frozen
        self.rank, self.ranks = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
        if self.on_gpu:
            torch.cuda.set_device(self.device)
            torch.backends.cudnn.benchmark = True
        if self.ranks > 1 and not distributed.is_initialized():
            distributed.init_process_group("nccl" if self.on_gpu else "gloo")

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
        """A callable that shares the model's weights. On a GPU it is compiled and replayed as CUDA graphs."""
        shared = nn.parallel.DistributedDataParallel(model) if self.ranks > 1 else model
        mode = "reduce-overhead" if self.ranks == 1 else "default"
        return torch.compile(shared, mode=mode) if self.compile else shared

    def autocast(self) -> AbstractContextManager[Any]:
        bf16 = self.on_gpu and torch.cuda.is_bf16_supported(including_emulation=False)
        return torch.autocast(self.device.type, torch.bfloat16, enabled=bf16)

    def send(self, tensor: torch.Tensor) -> torch.Tensor:
        """Copy to the device without waiting for it."""
        return tensor.pin_memory().to(self.device, non_blocking=True) if self.on_gpu else tensor

    def gather(self, value: Value) -> list[Value]:
        """Every rank's value, on every rank. It also makes them wait for each other."""
        values = [value] * self.ranks
        if self.ranks > 1:
            distributed.all_gather_object(values, value)
        return values

    def wait(self) -> None:
        self.gather(None)

    def agree_on_buffers(self, model: nn.Module) -> None:
        """Each rank's batch statistics drift in the last step. All are to evaluate the model that is saved."""
        for buffer in model.buffers() if self.ranks > 1 else ():
            distributed.broadcast(buffer, 0)
