"""Threads for independent pieces of work, whose results do not depend on their number."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from typing import Any

import psutil
from threadpoolctl import ThreadpoolController

from imc_prob._support.threads import single_threaded_blas

Map = Callable[[Callable[[Any], Any], Iterable[Any]], Iterator[Any]]


def allowed_threads() -> int:
    """Count the processors that this process may use, within the limit that is set for BLAS.

    That limit is how ``OMP_NUM_THREADS``, joblib and Dask ask a library to hold back.
    """
    process = psutil.Process()
    cpus = len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else psutil.cpu_count()
    limits = [each["num_threads"] for each in ThreadpoolController().select(user_api="blas").info()]
    return min([cpus or 1, *limits])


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
