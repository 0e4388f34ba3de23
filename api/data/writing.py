"""Writing results so that a failure leaves the earlier files as they were."""

import hashlib
import json
import math
import os
import re
import shutil
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from os import PathLike
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any, TextIO

import numpy as np

from cse.data.cells import inert
from cse.data.staging import stage_in, swap_in
from cse.errors import InputError

SUMMARY = "summary.json"
# From this many columns, it is quicker to write a matrix row by row.
WIDE = 8
# A line break within quotation marks is part of a label.
CSV_LINE = re.compile(r'((?:"[^"]*"|[^"\n])*)\n')


def check_folder(folder: str | PathLike[str]) -> None:
    """Refuse a folder that could not be written, before a long job starts."""
    with _writing(f"to {folder}"):
        nearest = next(path for path in (Path(folder), *Path(folder).absolute().parents) if path.exists())
        if not nearest.is_dir():
            raise InputError(f"Cannot write to {folder}: {nearest} is a file, not a folder.")
        TemporaryFile(dir=nearest).close()


def spare_inputs(targets: Iterable[str | PathLike[str]], inputs: Collection[str]) -> None:
    """Refuse to replace a file that was read, under whatever name."""
    for target in targets:
        if _is_among(target, inputs):
            raise InputError(f"Cannot write {target}: it is an input of this command. Write somewhere else.")


def write_files(
    folder: str | PathLike[str],
    files: Mapping[str, Any],
    summary: dict[str, Any] | None = None,
    inputs: Collection[str] = (),
) -> None:
    """Write each DataFrame as CSV, each dict as JSON and each string as it is: all of them, or none.

    A `summary` gains the files' checksums and is written too. The files of the summary that it replaces
    are removed, unless they have been changed or are `inputs`.
    """
    names = [*files, *[SUMMARY] * (summary is not None)]
    for name in names:
        if Path(name).name != name or name in ("", ".."):
            raise InputError(f"Cannot write {name!r}: it is not a plain file name.")
    spare_inputs([Path(folder, name) for name in names], inputs)
    check_folder(folder)
    with _writing(f"to {folder}"):
        Path(folder).mkdir(parents=True, exist_ok=True)
        with stage_in(Path(folder)) as (new, old):
            for name, content in files.items():
                _stage(new / name, Path(folder, name), content)
            if summary is not None:
                summary["files"] = {name: _checksum(new / name) for name in files}
                _stage(new / SUMMARY, Path(folder, SUMMARY), summary)
                names = _stale(Path(folder), names, inputs) + names
            swap_in(names, Path(folder), new, old)


def _is_among(target: str | PathLike[str], inputs: Collection[str]) -> bool:
    return os.path.isfile(target) and any(os.path.samefile(target, p) for p in filter(os.path.isfile, inputs))


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _stale(folder: Path, names: list[str], inputs: Collection[str]) -> list[str]:
    listed = {}
    with suppress(OSError, ValueError, LookupError, TypeError):  # no summary, or not one of ours
        listed = dict(json.loads((folder / SUMMARY).read_bytes())["files"])
    paths = [path for path in folder.iterdir() if path.name in listed and path.name not in names]
    return [
        p.name for p in paths if p.is_file() and not _is_among(p, inputs) and _checksum(p) == listed[p.name]
    ]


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
        with stage_in(target.parent) as (new, _):
            yield (staged := new / Path(path).name)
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
            _write_csv(_inert_frame(content), file)
    if target.exists():
        shutil.copymode(target, staged)


def _write_csv(frame: Any, file: TextIO) -> None:
    """pandas formats every zero afresh, so for a matrix of doubles it writes only the labels."""
    from cse.data.frames import labels

    options = {"index": labels(frame.index) is not None, "lineterminator": "\n"}
    if frame.shape[1] < WIDE or set(frame.dtypes) != {np.dtype(float)} or frame.isna().any(axis=None):
        frame.to_csv(file, **options)
        return
    frame.iloc[:0].to_csv(file, **options)
    firsts = CSV_LINE.findall(frame.iloc[:, :1].to_csv(header=False, **options))
    for first, row in zip(firsts, frame.to_numpy()[:, 1:], strict=True):
        cells, places = ["0.0"] * len(row), np.flatnonzero((row != 0) | np.signbit(row))
        for place, value in zip(places.tolist(), row[places].tolist()):
            cells[place] = repr(value)
        file.write(f"{first},{','.join(cells)}\n")


def _plain(content: Any) -> Any:
    if isinstance(content, np.ndarray | np.generic):
        content = content.tolist()
    if isinstance(content, Mapping):
        return {str(key): _plain(value) for key, value in content.items()}
    if isinstance(content, list | tuple):
        return [_plain(item) for item in content]
    return None if isinstance(content, float) and not math.isfinite(content) else content


def _inert(cell: Any) -> Any:
    return inert(str(cell)) if isinstance(cell, str | tuple) else cell


def _inert_frame(frame: Any) -> Any:
    frame = frame.rename(index=_inert, columns=_inert).rename_axis(index=_inert, columns=_inert)
    for j, dtype in enumerate(frame.dtypes.tolist()):
        if dtype.kind == "O":
            frame.isetitem(j, frame.iloc[:, j].map(_inert))
    return frame
