"""Independent tasks, run one by one or on an executor."""

import warnings
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from contextlib import ExitStack
from queue import SimpleQueue
from typing import Any

from imc_prob._results.check.diagnostics import ConvergenceWarning

Task = Callable[[], Any]


def check_executor(executor: Any) -> None:
    if executor is not None and (isinstance(executor, type) or not hasattr(executor, "submit")):
        raise TypeError(
            "executor must be None, a concurrent.futures executor such as ProcessPoolExecutor() "
            f"or a Dask Client, not {executor!r}."
        )


def run_tasks(
    tasks: Mapping[Any, Task],
    receive: Callable[[Any, Task], None],
    executor: Any,
    title: str | None,
) -> None:
    """Call ``receive(key, result)`` for each task, where ``result()`` gives its value or raises.

    A `functools.partial` of a module's function can go to other processes. If ``receive`` raises,
    the tasks not yet started are cancelled. Without a ``title`` there is no progress bar.
    """
    from tqdm import tqdm

    if hasattr(executor, "get_executor"):
        # A Dask Client would otherwise hash each task, and merge those that hash alike.
        executor = executor.get_executor(pure=False)
    ready: SimpleQueue[tuple[Any, Task]] = SimpleQueue()
    with tqdm(tasks, desc=title, disable=not (title and tasks)) as bar, ExitStack() as stack:
        # Tasks in threads restore the warning filters out of order, so they are restored again.
        stack.enter_context(warnings.catch_warnings(action="ignore", category=ConvergenceWarning))
        for key, task in tasks.items():
            if executor is None:
                ready.put((key, task))
                continue
            try:
                future = executor.submit(task)
            except Exception as error:  # such as a pool that an earlier task broke
                future = Future()
                future.set_exception(error)
            stack.callback(future.cancel)
            future.add_done_callback(lambda done, key=key: ready.put((key, done.result)))
        for _ in bar:
            receive(*ready.get())
