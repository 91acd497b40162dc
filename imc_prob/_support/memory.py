"""Refuse work that cannot fit in memory."""

from collections.abc import Iterator
from pathlib import Path

import psutil

GB = 1e9
# Under cgroups version 2 and version 1: the root, and the files of a group's limit and usage.
_CGROUPS = {
    "": ("/sys/fs/cgroup", "memory.max", "memory.current"),
    "memory": ("/sys/fs/cgroup/memory", "memory.limit_in_bytes", "memory.usage_in_bytes"),
}


class NotEnoughMemoryError(MemoryError, ValueError):
    """The arguments ask for more memory than there is."""


def _words(path: Path) -> list[str]:
    try:
        return path.read_text().split()
    except OSError:
        return []


def _room_in_groups(total: int) -> Iterator[int]:
    """Give what is left in each container or job around this process. File caches give way."""
    own = dict(line.split(":", 2)[1:] for line in _words(Path("/proc/self/cgroup")) if ":/" in line)
    for controller, (root, *names) in _CGROUPS.items():
        inner = Path(own.get(controller, "").lstrip("/"))
        for group in (root / each for each in (inner, *inner.parents)):
            limit = "".join(_words(group / names[0]))
            if limit.isdigit() and int(limit) < total:
                used, words = _words(group / names[1]), _words(group / "memory.stat")
                stat = dict(zip(words[::2], map(int, words[1::2]), strict=False))
                kinds = "active_file", "inactive_file"
                cached = sum(stat.get(f"total_{kind}", stat.get(kind, 0)) for kind in kinds)
                yield max(int(limit) - sum(map(int, used)) + cached, 0)


def _available_bytes() -> int:
    machine = psutil.virtual_memory()  # in a container, this is the host's
    return min([machine.available, *_room_in_groups(machine.total)])


def require_memory(needed: int, what: str, advice: str) -> None:
    available = _available_bytes()
    if needed > available:
        raise NotEnoughMemoryError(
            f"{what} would need about {needed / GB:.3g} GB of memory, but {available / GB:.3g} GB "
            f"are available. {advice}"
        )
