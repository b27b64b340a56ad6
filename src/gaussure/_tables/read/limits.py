"""The sizes past which a file is refused, so that a mistake cannot fill the memory."""

from gaussure._core.devices import CPU, free_memory
from gaussure._core.errors import GaussureError

COLUMNS = 100_000
LINE = 2**24  # Bytes, in a row of text and so in any of its cells.
UNPACKED = 2**28  # Bytes that a compressed file or a workbook may always unpack to,
RATIO = 200  # and the multiple of its own size that it may reach beyond that.
SHEET_CELLS = 50_000_000


def check_columns(count: int, where: str) -> None:
    if count > COLUMNS:
        raise GaussureError(
            f"{where} has over {COLUMNS:,} columns; save each record as a row of its own."
        )


def check_memory(size: int, where: str) -> None:
    if size > free_memory(CPU):
        raise GaussureError(f"{where} is larger than the free memory; give a sample of its rows.")


def check_unpacked(size: int, packed: int, where: str) -> None:
    check_memory(size, where)
    if size > max(UNPACKED, RATIO * packed):
        raise GaussureError(
            f"{where} unpacks to over {UNPACKED >> 20} MiB and over {RATIO} times its size; "
            "if that is right, save it as plain CSV."
        )
