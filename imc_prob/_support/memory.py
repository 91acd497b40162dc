"""Refuse work that cannot fit in memory."""

from pathlib import Path

import psutil

GB = 1e9
# Where a container finds its own limit, under cgroups version 2 and version 1.
_LIMIT_FILES = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


class NotEnoughMemoryError(MemoryError, ValueError):
    """The arguments ask for more memory than there is."""


def _available_bytes() -> int:
    available = psutil.virtual_memory().available  # in a container, this is the host's
    for path in _LIMIT_FILES:
        try:
            limit = int(Path(path).read_text())
        except (OSError, ValueError):  # no such file, or "max"
            continue
        available = min(available, max(limit - psutil.Process().memory_info().rss, 0))
    return available


def require_memory(needed: int, what: str, advice: str) -> None:
    """Refuse to go on unless this many bytes are available."""
    available = _available_bytes()
    if needed > available:
        raise NotEnoughMemoryError(
            f"{what} would need about {needed / GB:.3g} GB of memory, but {available / GB:.3g} GB "
            f"are available. {advice}"
        )
