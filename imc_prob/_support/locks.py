"""Keep two runs from writing to one place, and wait for readers."""

import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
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
    with ExitStack() as stack:
        try:
            stack.enter_context(FileLock(lock_file, timeout=0))
        except Timeout:
            raise ValueError(refusal) from None
        except OSError as error:
            if is_writable(lock_file.parent):  # else this run can only read, and needs no lock
                raise OSError(
                    error.errno,
                    f"No lock can be taken in {str(lock_file.parent)!r} ({error.strerror}), so "
                    "two runs could overwrite each other. Use a folder on another disk.",
                ) from error
        else:
            stack.callback(_remove, lock_file)
        yield


def _remove(lock_file: Path) -> None:
    """Tidy up while still holding the lock: filelock accepts no lock on a deleted file."""
    with suppress(OSError):
        lock_file.unlink()
