"""A study's folder: ``study.json`` says which study it is, and each run has a JSON file."""

import json
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from imc_prob._support.locks import exclusively
from imc_prob._support.warnings import warn

_FORMAT = 1
_UNFINISHED = ".unfinished"


class StudyFolder:
    """The records of one study; see `open_folder`."""

    def __init__(self, path: Path) -> None:
        self._path, self._warned = path, False

    def read(self, name: str) -> dict[str, Any] | None:
        """Give a stored record, or None if it is missing or damaged."""
        try:
            record = json.loads((self._path / f"{name}.json").read_bytes())
        except (FileNotFoundError, ValueError):
            return None
        return record if isinstance(record, dict) else None

    def write(self, name: str, record: dict[str, Any]) -> None:
        """Store a record whole or not at all."""
        draft = self._path / f".{uuid.uuid4().hex}{_UNFINISHED}"
        try:
            with draft.open("w", encoding="utf-8") as file:
                json.dump(record, file)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(self._path / f"{name}.json")
        finally:
            with suppress(OSError):
                draft.unlink()

    def keep(self, name: str, record: dict[str, Any]) -> None:
        """Store a run's record if possible. The first failure is a warning."""
        try:
            self.write(name, record)
        except OSError as error:
            if not self._warned:
                self._warned = True
                warn(
                    f"A run could not be stored in {self._path} ({error}). The study goes on, and "
                    "its result is whole, but resuming will repeat the runs that were not stored."
                )


@contextmanager
def open_folder(path: str | os.PathLike[str], identity: dict[str, Any]) -> Iterator[StudyFolder]:
    """Hold a study's own folder, or start one. Any other, or one in use, is refused."""
    path, identity = Path(path).expanduser(), {"format": _FORMAT, **identity}
    if path.is_file():
        raise ValueError(f"path must be a folder, but {path} is a file.")
    path.mkdir(parents=True, exist_ok=True)
    refusal = f"{path} is in use by a study that is still running. Wait, or give a new folder."
    with exclusively(path / ".study.lock", refusal):
        folder = StudyFolder(path)
        stored = folder.read("study")
        if not stored or "format" not in stored:
            if (path / "study.json").exists():
                raise ValueError(
                    f"{path / 'study.json'} is damaged, so it is not known which study the "
                    "folder's runs belong to. Restore that file, or give the study a new folder."
                )
            if any(not each.name.startswith(".") for each in path.iterdir()):
                raise ValueError(f"{path} holds other files: give the study a new folder.")
            folder.write("study", identity)
        elif changed := [name for name, value in identity.items() if stored.get(name) != value]:
            raise ValueError(
                f"{path} holds a different study: it differs in {' and '.join(changed)}. "
                "Only replicates may change, so give this study a new folder."
            )
        yield folder
