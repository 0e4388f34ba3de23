"""Comparing text with a stored copy. `UPDATE_GOLDEN=1 pytest` rewrites the copies."""

import os


def check_golden(path, text):
    if os.environ.get("UPDATE_GOLDEN") == "1":
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8", newline="\n")
    assert path.is_file(), f"{path} is missing; create it with UPDATE_GOLDEN=1 pytest"
    expected = path.read_text(encoding="utf-8")
    assert text == expected, f"{path} differs; run UPDATE_GOLDEN=1 pytest and read the diff"
