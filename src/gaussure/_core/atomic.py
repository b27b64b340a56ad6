"""Writes a file whole or not at all."""

import contextlib
import functools
import os
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from gaussure._core.errors import GaussureError


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` only if the block finishes."""
    try:
        if Path(path).exists() and not Path(path).is_file():
            # A device or a pipe, such as /dev/null, must be written to and not replaced.
            with open(path, "wb") as file:
                yield file
            return
        final = Path(path).resolve()
        draft = final.with_name(f".{final.name[:100]}.{secrets.token_hex(4)}.part")
        try:
            # A draft that will replace a file is private until it takes that file's permissions.
            mode = 0o600 & final.stat().st_mode if final.exists() else 0o666
            with open(draft, "xb", opener=functools.partial(os.open, mode=mode)) as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            if final.exists():
                shutil.copymode(final, draft)
            draft.replace(final)
        finally:
            draft.unlink(missing_ok=True)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise GaussureError(f"Cannot write {path}: {error.strerror or error}.") from error
