"""Independent tasks, run one by one or on an executor."""

from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from functools import partial
from queue import SimpleQueue
from typing import Any, NamedTuple

Task = Callable[[], Any]


class Outcome(NamedTuple):
    """How one task ended."""

    position: int  # in the list of tasks
    value: Any  # None if it failed
    error: Exception | None


def describe_failure(error: Exception) -> str:
    """Give an error as one line of a table."""
    return f"{type(error).__name__}: {error}"


def check_executor(executor: Any) -> None:
    """Require None or something that can submit work."""
    if executor is not None and (isinstance(executor, type) or not hasattr(executor, "submit")):
        raise TypeError(
            "executor must be None, a concurrent.futures executor such as ProcessPoolExecutor() "
            f"or a Dask Client, not {executor!r}."
        )


def run_tasks(
    tasks: Sequence[Task], *, executor: Any = None, progressbar: bool = True, description: str = ""
) -> Generator[Outcome, None, None]:
    """Yield each task's outcome as it ends. A failure stops no other task.

    A task takes no arguments; a `functools.partial` of a module's function can go to other
    processes. Closing the iterator (see `contextlib.closing`) cancels the tasks not yet started.
    The executor is left running.
    """
    from tqdm import tqdm

    check_executor(executor)
    outcomes = _in_turn(tasks) if executor is None else _as_completed(tasks, executor)
    bar = tqdm(total=len(tasks), desc=description, disable=not (progressbar and tasks))
    with closing(outcomes), bar:
        for outcome in outcomes:
            bar.update()
            yield outcome


def _attempt(position: int, task: Task) -> Outcome:
    try:
        return Outcome(position, task(), None)
    except Exception as error:
        return Outcome(position, None, error)


def _in_turn(tasks: Sequence[Task]) -> Generator[Outcome, None, None]:
    for position, task in enumerate(tasks):
        yield _attempt(position, task)


def _as_completed(tasks: Sequence[Task], executor: Any) -> Generator[Outcome, None, None]:
    if hasattr(executor, "get_executor"):
        # A Dask Client would otherwise hash each task, and merge those that hash alike.
        executor = executor.get_executor(pure=False)
    ended: SimpleQueue[int] = SimpleQueue()
    pending: dict[int, Any] = {}
    try:
        for position, task in enumerate(tasks):
            submitted = _attempt(position, partial(executor.submit, task))
            if submitted.error is not None:  # such as a pool that an earlier task broke
                yield submitted
                continue
            pending[position] = submitted.value
            submitted.value.add_done_callback(lambda _, position=position: ended.put(position))
        while pending:
            position = ended.get()
            yield _attempt(position, pending.pop(position).result)
    finally:
        for future in pending.values():
            future.cancel()
