"""Files of SPSS, Stata and SAS. Values keep their codes, and the labels go in the frame's `attrs`."""

import struct
from pathlib import Path
from typing import Any

import pandas as pd

from cse.data.frames import VALUE_LABELS, VARIABLE_LABELS
from cse.errors import InputError

PACKAGES = {".sav": "SPSS", ".zsav": "SPSS", ".dta": "Stata", ".sas7bdat": "SAS", ".xpt": "SAS transport"}
Labels = dict[Any, Any]


def read_package_file(path: Path) -> pd.DataFrame:
    """Every code that the file declares to be missing becomes NaN."""
    suffix = path.suffix.lower()
    with path.open("rb") as file:
        try:
            frame, values, variables = _stata(file) if suffix == ".dta" else _readstat(path, suffix)
        except InputError:
            raise
        except (ValueError, LookupError, struct.error, AttributeError, TypeError) as error:
            raise InputError(f"The file is damaged, or is no {PACKAGES[suffix]} file: {error}") from error
    text = frame.select_dtypes(["object", "string"])
    frame[text.columns] = text.mask(text == "")  # these packages have no other missing text
    frame.attrs = {
        VALUE_LABELS: {name: labels for name, labels in values.items() if labels},
        VARIABLE_LABELS: {name: label for name, label in variables.items() if label},
    }
    return frame


def _stata(file: Any) -> tuple[pd.DataFrame, Labels, Labels]:
    with pd.read_stata(file, iterator=True) as reader:
        frame, sets = reader.read(convert_categoricals=False), reader.value_labels()
        # pandas has no public record of which set of labels a variable uses.
        return frame, dict(zip(frame, map(sets.get, reader._lbllist))), reader.variable_labels()


def _readstat(path: Path, suffix: str) -> tuple[pd.DataFrame, Labels, Labels]:
    """pandas leaves SPSS to pyreadstat. Its own readers for SAS lose labels, and lack version 8 transport."""
    try:
        import pyreadstat
    except ImportError:
        raise InputError(
            f"Reading {PACKAGES[suffix]} files needs pyreadstat: pip install 'cse-lang[tables]'"
        ) from None
    readers: dict[str, Any] = {".xpt": pyreadstat.read_xport, ".sas7bdat": pyreadstat.read_sas7bdat}
    try:
        frame, about = readers.get(suffix, pyreadstat.read_sav)(str(path))
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError) as error:
        raise ValueError(error) from error
    return frame, about.variable_value_labels, about.column_names_to_labels
