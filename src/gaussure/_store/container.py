"""Safetensors with a versioned, checksummed JSON header."""

import hashlib
import json
import os
from typing import Any

import numpy as np
import safetensors
import safetensors.torch
import torch
from torch import Tensor

from gaussure._atomic import replacing
from gaussure._errors import GaussureError, brief
from gaussure._version import __version__

FORMAT = 1


def write(path: str | os.PathLike[str], header: dict[str, Any], tensors: dict[str, Tensor]) -> None:
    text = json.dumps({"format": FORMAT, "written_by": __version__, **header})
    metadata = {"gaussure": text, "sha256": _digest(text, tensors)}
    with replacing(path) as file:
        file.write(safetensors.torch.save(tensors, metadata))


def read(path: str | os.PathLike[str]) -> tuple[dict[str, Any], dict[str, Tensor]]:
    try:
        # Opened here first, because safetensors words a missing file as a damaged one.
        with open(path, "rb"), safetensors.safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            # Copies: a mapped tensor would change, or fault, if the file were rewritten.
            tensors = {key: file.get_tensor(key).clone() for key in file.keys()}  # noqa: SIM118
        header = json.loads(metadata["gaussure"])
        newer = header["format"] > FORMAT
    except OSError as error:
        raise GaussureError(f"Cannot read {path}: {error.strerror or error}.") from None
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError, RuntimeError):
        raise GaussureError(
            f"{path} is cut off, or is not a gaussure model file; copy or fit it again."
        ) from None
    if newer:
        raise GaussureError(
            f"{path} has format {brief(header['format'])}, newer than gaussure "
            f"{__version__} reads; upgrade gaussure."
        )
    if metadata.get("sha256") != _digest(metadata["gaussure"], tensors):
        raise GaussureError(f"{path} is damaged: its checksum fails; copy or fit it again.")
    return header, tensors


def _digest(text: str, tensors: dict[str, Tensor]) -> str:
    digest = hashlib.sha256(text.encode(errors="replace"))
    for key, tensor in sorted(tensors.items()):
        digest.update(f"{key} {tensor.dtype} {list(tensor.shape)}".encode())
        digest.update(np.ascontiguousarray(tensor.reshape(-1).view(torch.uint8)).data)
    return digest.hexdigest()
