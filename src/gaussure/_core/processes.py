"""The processes that share one fit, through `torch.distributed`. A group may be of one."""

import atexit
import contextlib
import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, distributed

from gaussure._core.errors import GaussureError


@dataclass
class ProcessGroup:
    rank: int = 0
    size: int = 1
    parted: bool = False  # whether its processes have taken different paths through a fit

    @classmethod
    def joined(cls, device: object) -> "ProcessGroup":
        """The process group that is open, or else the one that torchrun describes."""
        if not distributed.is_available():
            return cls()
        if int(os.environ.get("WORLD_SIZE", "1")) > 1 and not distributed.is_initialized():
            _open_group(str(device) != "cpu")
        if not distributed.is_initialized():
            return cls()
        return cls(distributed.get_rank(), distributed.get_world_size())

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def sharing(self, task: object) -> "ProcessGroup":
        """This group if every process has come to the same task, and from then on else each alone.

        Rounding can differ between GPUs, and so can a choice that was close.
        """
        self.parted = self.parted or any(other != task for other in self.gathered(task))
        return ProcessGroup() if self.parted else self

    def total(self, tensor: Tensor) -> Tensor:
        """The sum over the processes, written over `tensor`."""
        if self.size > 1:
            with _in_touch():
                distributed.all_reduce(tensor)
        return tensor

    def average(self, tensors: list[Tensor]) -> None:
        """Replaces each by its mean over the processes, in one message of float32."""
        if self.size > 1 and tensors:
            flat = self.total(torch.cat([t.reshape(-1).float() for t in tensors])).div_(self.size)
            for tensor, part in zip(tensors, flat.split([t.numel() for t in tensors]), strict=True):
                tensor.copy_(part.view(tensor.shape))

    def gathered(self, value: Any) -> list[Any]:
        """Every process's, in order."""
        everyone = [value] * self.size
        if self.size > 1:
            with _in_touch():
                distributed.all_gather_object(everyone, value)
        return everyone

    def leaders(self, value: Any) -> Any:
        """The first process's."""
        return self.gathered(value if self.leads else None)[0]


def _open_group(wants_gpu: bool) -> None:
    """For the rest of the process, since a second group would find the first one's addresses."""
    if unset := [name for name in ("RANK", "MASTER_ADDR", "MASTER_PORT") if name not in os.environ]:
        raise GaussureError(
            f"WORLD_SIZE asks for several processes, but {unset[0]} is not set; start the job "
            "with torchrun, or unset WORLD_SIZE."
        )
    if gpus := torch.cuda.device_count() * (wants_gpu and torch.cuda.is_available()):
        if (gpu := int(os.environ.get("LOCAL_RANK", "0"))) >= gpus:
            raise GaussureError(
                f"Each process needs a GPU of its own, and this machine has {gpus}; lower "
                "--nproc-per-node, or use the device 'cpu'."
            )
        torch.cuda.set_device(gpu)
    with _in_touch():
        distributed.init_process_group("cpu:gloo,cuda:nccl" if gpus else "gloo")
    atexit.register(lambda: distributed.is_initialized() and distributed.destroy_process_group())


@contextlib.contextmanager
def _in_touch() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        cause = str(error).partition("\n")[0].rpartition("] ")[2].partition(". ")[0][:120]
        raise GaussureError(
            f"Another process of this fit has stopped or cannot be reached ({cause}); start the "
            "job again, with --resume to carry on."
        ) from None
