"""Keep BLAS to one thread, so that `cores` means what it says and draws do not depend on it."""

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from threadpoolctl import ThreadpoolController

# Some libraries keep one limit for the process: overlapping users share it, and the last lifts it.
# Others keep one for each thread, which each user sets and lifts itself.
_lock, _shared, _users = threading.Lock(), ExitStack(), 0


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """Limit BLAS to one thread for the duration. Each thread that computes must ask."""
    global _users
    libraries = ThreadpoolController()
    with _lock:
        _users += 1
    try:
        with _lock:
            _on_a_spare_thread(lambda: _shared.enter_context(libraries.limit(limits=1)))
        with libraries.limit(limits=1):
            yield
    finally:
        with _lock:
            _users -= 1
            if not _users:
                _on_a_spare_thread(_shared.close)


def _on_a_spare_thread(change: Callable[[], object]) -> None:
    """Change the limits of the process, and those of no thread that lives on."""
    thread = threading.Thread(target=change)
    thread.start()
    thread.join()
