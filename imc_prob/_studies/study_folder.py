"""A study's folder: ``study.json`` says which study it is, and each run has a JSON file."""

import json
import os
import uuid
from pathlib import Path
from typing import Any

_FORMAT = 1
_UNFINISHED = ".unfinished"


class StudyFolder:
    """Opens a study's own folder, or starts one. Any other is refused."""

    def __init__(self, path: str | os.PathLike[str], identity: dict[str, Any]) -> None:
        self._path, identity = Path(path).expanduser(), {"format": _FORMAT, **identity}
        if self._path.is_file():
            raise ValueError(f"path must be a folder, but {self._path} is a file.")
        self._path.mkdir(parents=True, exist_ok=True)
        stored = self.read("study")
        if stored is None:
            if any(not each.name.startswith(".") for each in self._path.iterdir()):
                raise ValueError(f"{self._path} holds other files: give the study a new folder.")
            self.write("study", identity)
        elif changed := [name for name, value in identity.items() if stored.get(name) != value]:
            raise ValueError(
                f"{self._path} holds a different study: it differs in {' and '.join(changed)}. "
                "Only replicates may change, so give this study a new folder."
            )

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
        with draft.open("w", encoding="utf-8") as file:
            json.dump(record, file)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(self._path / f"{name}.json")
