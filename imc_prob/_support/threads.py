"""Keep BLAS to one thread, so that `cores` means what it says and draws do not depend on it."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from threadpoolctl import threadpool_limits

# The limit belongs to the process, so overlapping users share it and the last one lifts it.
_lock, _limit, _users = threading.Lock(), ExitStack(), 0


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """Limit BLAS to one thread for the duration."""
    global _users
    with _lock:
        if not _users:
            _limit.enter_context(threadpool_limits(1))
        _users += 1
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if not _users:
                _limit.close()
