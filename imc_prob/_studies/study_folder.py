"""A study's folder: ``study.json`` says which study it is, and each run has a JSON file."""

import json
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from imc_prob._support.locks import exclusively, put_in_place

_FORMAT = 1


def read_record(folder: Path, name: str) -> dict[str, Any]:
    """Give a stored record, which is empty if it is missing or damaged."""
    try:
        record = json.loads((folder / f"{name}.json").read_bytes())
    except (FileNotFoundError, ValueError):
        return {}
    return record if isinstance(record, dict) else {}


def write_record(folder: Path, name: str, record: dict[str, Any]) -> None:
    """Store a record whole or not at all."""
    draft = folder / f".{uuid.uuid4().hex}.unfinished"
    try:
        with draft.open("w", encoding="utf-8") as file:
            json.dump(record, file)
            file.flush()
            os.fsync(file.fileno())
        put_in_place(draft, folder / f"{name}.json")
    finally:
        with suppress(OSError):
            draft.unlink()


@contextmanager
def open_folder(path: str | os.PathLike[str], identity: dict[str, Any]) -> Iterator[Path]:
    """Hold a study's own folder, or start one. Any other, or one in use, is refused."""
    path, identity = Path(path).expanduser(), {"format": _FORMAT, **identity}
    if path.is_file():
        raise ValueError(f"path must be a folder, but {path} is a file.")
    path.mkdir(parents=True, exist_ok=True)
    refusal = f"{path} is in use by a study that is still running. Wait, or give a new folder."
    with exclusively(path / ".study.lock", refusal):
        stored = read_record(path, "study")
        if "format" not in stored:
            if (path / "study.json").exists():
                raise ValueError(
                    f"{path / 'study.json'} is damaged, so it is not known which study the "
                    "folder's runs belong to. Restore that file, or give the study a new folder."
                )
            if any(not each.name.startswith(".") for each in path.iterdir()):
                raise ValueError(f"{path} holds other files: give the study a new folder.")
            write_record(path, "study", identity)
        # What an older folder does not record cannot differ.
        elif changed := [name for name, each in identity.items() if stored.get(name, each) != each]:
            raise ValueError(
                f"{path} holds a different study: it differs in {' and '.join(changed)}. "
                "Only replicates may change, so give this study a new folder."
            )
        yield path
