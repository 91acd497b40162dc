"""Threads for independent work, with BLAS on one: `cores` means what it says, and no more."""

import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import psutil
from threadpoolctl import ThreadpoolController

Map = Callable[[Callable[[Any], Any], Iterable[Any]], Iterator[Any]]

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


def processors() -> int:
    """Count the processors that this process may use."""
    own = psutil.Process()
    return (len(own.cpu_affinity()) if hasattr(own, "cpu_affinity") else psutil.cpu_count()) or 1


def allowed_threads() -> int:
    """Keep that within BLAS's limit, by which ``OMP_NUM_THREADS``, joblib and Dask hold back."""
    limits = [each["num_threads"] for each in ThreadpoolController().select(user_api="blas").info()]
    return min([processors(), *limits])


@contextmanager
def workers(count: int | None) -> Iterator[Map]:
    """Give a `map` on this many threads, by default all that are allowed. BLAS keeps to one.

    After an error or Ctrl-C, only the pieces that have begun are waited for.
    """
    count = count or allowed_threads()
    with single_threaded_blas():
        if count == 1:
            yield map
            return
        # Libraries are found here: in the threads, that can deadlock with a sibling's import.
        hold_back = partial(ThreadpoolController().limit, limits=1)
        pool = ThreadPoolExecutor(count, "imc_prob", initializer=hold_back)
        try:
            yield pool.map
        finally:
            pool.shutdown(cancel_futures=True)
