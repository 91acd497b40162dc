"""Keep two runs from writing to one place, and wait for readers."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

_PAUSES = tuple(0.01 * 2**k for k in range(11))  # 20 seconds in all


def is_writable(path: Path) -> bool:
    """Say whether we may write to a file or folder. A write-protected one stops even root."""
    allowed = os.access(path, os.W_OK, effective_ids=os.access in os.supports_effective_ids)
    return allowed and bool(path.stat().st_mode & 0o222)


def put_in_place(draft: Path, target: Path) -> None:
    """Rename a file over another, which Windows refuses for as long as a reader has it open."""
    for pause in _PAUSES:
        with suppress(PermissionError):
            return os.replace(draft, target)
        time.sleep(pause)
    return os.replace(draft, target)


@contextmanager
def exclusively(lock_file: Path, refusal: str) -> Iterator[None]:
    """Hold a lock, or raise ``refusal`` if another run has it. It ends with its process."""
    lock = FileLock(lock_file, timeout=0)
    try:
        lock.acquire()
    except Timeout:
        raise ValueError(refusal) from None
    except OSError as error:
        if is_writable(lock_file.parent):  # else this run can only read, and needs no lock
            raise OSError(
                error.errno,
                f"No lock can be taken in {str(lock_file.parent)!r} ({error.strerror}), so "
                "two runs could overwrite each other. Use a folder on another disk.",
            ) from error
    try:
        yield
    finally:
        if lock.is_locked:
            with suppress(OSError):  # while still holding it: filelock locks no deleted file
                lock_file.unlink()
            lock.release()
