"""Tasks as they travel to another process, and what that process does with one."""

import io
import os
import pickle
import platform
from types import FunctionType
from typing import Any

import numpy as np

from cse import store
from cse.errors import WorkerError
from cse.runtime import modules

# An array with more bytes than this travels apart from the value that holds it.
LARGE_BYTES = 1 << 14


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        """Another process cannot import an emitted module, so it gets the text and the function's name."""
        if isinstance(value, FunctionType) and value.__module__ in modules.ORIGINS:
            return _emitted, (*modules.ORIGINS[value.__module__], value.__name__)
        return NotImplemented


def _emitted(name: str, text: str, function: str) -> Any:
    return getattr(modules.import_text(name, text), function)


def packed(value: Any) -> list[np.ndarray]:
    """Arrays of bytes: a pickle, and then views of the large arrays that it leaves out."""
    file, large = io.BytesIO(), []

    def stays(buffer: pickle.PickleBuffer) -> bool:
        if is_large := buffer.raw().nbytes > LARGE_BYTES:
            large.append(np.frombuffer(buffer.raw(), np.uint8))
        return not is_large

    _Pickler(file, protocol=5, buffer_callback=stays).dump(value)
    return [np.frombuffer(file.getvalue(), np.uint8), *large]


def _unpacked(pieces: Any) -> Any:
    """A piece may be the name of its file."""
    arrays = [np.load(piece, mmap_mode="c") if isinstance(piece, str) else piece for piece in pieces]
    # Bytes off a socket may start anywhere, and BLAS and the kernels need aligned numbers.
    return pickle.loads(arrays[0], buffers=[a.copy() if a.ctypes.data % 8 else a for a in arrays[1:]])


def run(runtime: str, task: list[np.ndarray], *common: Any) -> Any:
    """Nothing is unpickled before the check, so keep this function's name and first argument as they are."""
    if runtime != store.runtime_digest():
        raise WorkerError(
            f"a worker (process {os.getpid()} on {platform.node()}) has a different cse runtime: its sources "
            f"hash to {store.runtime_digest()[:8]}, and the client's to {runtime[:8]}. Install the same "
            "version of cse everywhere, and restart the workers."
        )
    function, shared = _unpacked(common)
    return function(*shared, *_unpacked(task))
