"""Keep two runs from writing to one place."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout


@contextmanager
def exclusively(lock_file: Path, refusal: str) -> Iterator[None]:
    """Hold a lock, or raise ``refusal`` if another run has it. It ends with its process."""
    with ExitStack() as stack:
        try:
            stack.enter_context(FileLock(lock_file, timeout=0))
        except Timeout:
            raise ValueError(refusal) from None
        except OSError:
            pass  # a read-only or full folder can still be read, and a failed write is reported
        else:
            stack.callback(_remove, lock_file)
        yield


def _remove(lock_file: Path) -> None:
    """Tidy up while still holding the lock: filelock accepts no lock on a deleted file."""
    with suppress(OSError):
        lock_file.unlink()
