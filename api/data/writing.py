"""Writing results so that a failure leaves the earlier files as they were."""

import json
import math
import os
import re
import shutil
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import Any

import numpy as np

from cse.errors import InputError

# Text that a spreadsheet would run as a formula. Signed numbers are harmless.
FORMULA = re.compile(r"(?![+-][\d.]+([eE][+-]?\d+)?\Z)[=+\-@\t\r]")


def check_folder(folder: str | PathLike[str]) -> None:
    """Refuse a folder that could not be written, before a long job starts."""
    with _writing(f"to {folder}"):
        nearest = next(path for path in (Path(folder), *Path(folder).absolute().parents) if path.exists())
        if not nearest.is_dir():
            raise InputError(f"Cannot write to {folder}: {nearest} is a file, not a folder.")
        TemporaryFile(dir=nearest).close()


def spare_inputs(targets: Iterable[str | PathLike[str]], inputs: Collection[str]) -> None:
    """Refuse to replace a file that was read, under whatever name."""
    for target in filter(os.path.isfile, targets):
        if any(os.path.samefile(target, path) for path in filter(os.path.isfile, inputs)):
            raise InputError(f"Cannot write {target}: it is an input of this command. Write somewhere else.")


def write_files(folder: str | PathLike[str], files: Mapping[str, Any]) -> None:
    """Write each DataFrame as CSV, each dict as JSON and each string as it is: all of them, or none."""
    for name in files:
        if Path(name).name != name or name in ("", ".."):
            raise InputError(f"Cannot write {name!r}: it is not a plain file name.")
    check_folder(folder)
    with _writing(f"to {folder}"):
        Path(folder).mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(prefix=".cse-", dir=folder) as stage:
            new, old = Path(stage, "new"), Path(stage, "old")
            new.mkdir()
            old.mkdir()
            for name, content in files.items():
                _stage(new / name, Path(folder, name), content)
            _swap_in(list(files), Path(folder), new, old)


def write_text(path: str | PathLike[str], text: str) -> None:
    """Replace the file at `path` in one step."""
    with _writing(path):
        if Path(path).is_char_device() or Path(path).is_fifo():
            # Renaming would replace the pipe or device itself.
            Path(path).write_text(text, encoding="utf-8")
            return
    with replacing(path) as staged:
        _stage(staged, Path(path).resolve(), text)


@contextmanager
def replacing(path: str | PathLike[str]) -> Iterator[Path]:
    """A file of the same name to write to, which then replaces `path` in one step."""
    with _writing(path):
        target = Path(path).resolve()
        with TemporaryDirectory(prefix=".cse-", dir=target.parent) as stage:
            yield (staged := Path(stage, Path(path).name))
            os.replace(staged, target)


@contextmanager
def _writing(path: str | PathLike[str]) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror or error}.") from error


def to_json(content: Any) -> str:
    """Strict JSON in ASCII, which any stream can carry, with null for infinities and NaN."""
    return json.dumps(_plain(content), indent=2, allow_nan=False, default=str) + "\n"


def _stage(staged: Path, target: Path, content: Any) -> None:
    if target.is_dir():
        raise InputError(f"Cannot write {target}: it is a folder.")
    with staged.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
        if isinstance(content, str):
            file.write(content)
        elif isinstance(content, Mapping):
            file.write(to_json(content))
        else:
            from cse.data.frames import labels

            _inert_frame(content).to_csv(file, index=labels(content.index) is not None, lineterminator="\n")
    if target.exists():
        shutil.copymode(target, staged)


def _swap_in(names: list[str], folder: Path, new: Path, old: Path) -> None:
    """Move the staged files into place. If one fails, as a file open in a spreadsheet can, undo the rest."""
    try:
        for name in names:
            if os.path.lexists(folder / name):
                os.replace(folder / name, old / name)
            os.replace(new / name, folder / name)
    except BaseException:
        for name in names:
            if os.path.lexists(old / name):
                os.replace(old / name, folder / name)
            elif not (new / name).exists():
                (folder / name).unlink()
        raise


def _plain(content: Any) -> Any:
    if isinstance(content, np.ndarray | np.generic):
        content = content.tolist()
    if isinstance(content, Mapping):
        return {str(key): _plain(value) for key, value in content.items()}
    if isinstance(content, list | tuple):
        return [_plain(item) for item in content]
    return None if isinstance(content, float) and not math.isfinite(content) else content


def _inert(cell: Any) -> Any:
    if not isinstance(cell, str):
        return cell
    # The csv module may leave a carriage return unquoted, which would start a new row.
    return re.sub(r"\r\n?", "\n", f"'{cell}" if FORMULA.match(cell) else cell)


def _inert_frame(frame: Any) -> Any:
    frame = frame.rename(index=_inert, columns=_inert).rename_axis(index=_inert, columns=_inert)
    for j, dtype in enumerate(frame.dtypes.tolist()):
        if dtype.kind == "O":
            frame.isetitem(j, frame.iloc[:, j].map(_inert))
    return frame
