"""The processes that share one fit, through `torch.distributed`. A team may be of one."""

import contextlib
import os
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor, distributed

from gaussure._errors import GaussureError


class Team(NamedTuple):
    rank: int = 0
    size: int = 1

    @classmethod
    @contextlib.contextmanager
    def joined(cls) -> Iterator["Team"]:
        """The process group that is open, or else the one that torchrun describes."""
        opens = int(os.environ.get("WORLD_SIZE", "1")) > 1 and not distributed.is_initialized()
        if opens:
            if cuda := torch.cuda.is_available():
                torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", "0")))
            with _in_touch():
                distributed.init_process_group("cpu:gloo,cuda:nccl" if cuda else "gloo")
        if not (distributed.is_available() and distributed.is_initialized()):
            yield cls()
            return
        try:
            yield cls(distributed.get_rank(), distributed.get_world_size())
        finally:
            if opens:
                distributed.destroy_process_group()

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def total(self, own: Tensor) -> Tensor:
        """The sum over the processes, written over `own`."""
        if self.size > 1:
            with _in_touch():
                distributed.all_reduce(own)
        return own

    def average(self, tensors: list[Tensor]) -> None:
        """Replaces each by its mean over the processes, in one message of float32."""
        if self.size > 1 and tensors:
            flat = self.total(torch.cat([t.reshape(-1).float() for t in tensors])).div_(self.size)
            for tensor, part in zip(tensors, flat.split([t.numel() for t in tensors]), strict=True):
                tensor.copy_(part.view(tensor.shape))

    def gathered(self, own: Any) -> list[Any]:
        """Every process's, in order."""
        everyone = [own] * self.size
        if self.size > 1:
            with _in_touch():
                distributed.all_gather_object(everyone, own)
        return everyone

    def leaders(self, own: Any) -> Any:
        """The first process's."""
        return self.gathered(own if self.leads else None)[0]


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
