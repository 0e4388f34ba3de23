"""Files of SPSS, Stata and SAS. Values keep their codes, and the labels go in the frame's `attrs`."""

from pathlib import Path

import pandas as pd

from cse.data.frames import VALUE_LABELS, VARIABLE_LABELS
from cse.errors import InputError

PACKAGES = {".sav": "SPSS", ".zsav": "SPSS", ".dta": "Stata", ".sas7bdat": "SAS", ".xpt": "SAS transport"}
READERS = {".dta": "read_dta", ".xpt": "read_xport", ".sas7bdat": "read_sas7bdat"}


def read_package_file(path: Path) -> pd.DataFrame:
    """Every code that the file declares to be missing becomes NaN.

    pandas leaves SPSS to pyreadstat too, and its own readers do not say which labels a variable has.
    """
    suffix = path.suffix.lower()
    try:
        import pyreadstat
    except ImportError:
        raise InputError(
            f"Reading {PACKAGES[suffix]} files needs pyreadstat: pip install 'cse-lang[tables]'"
        ) from None
    path.open("rb").close()  # a file that cannot be opened gets the usual message
    try:
        frame, about = getattr(pyreadstat, READERS.get(suffix, "read_sav"))(str(path))
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, ValueError, OverflowError) as error:
        raise InputError(f"The file is damaged, or is no {PACKAGES[suffix]} file: {error}") from error
    frame = frame.infer_objects()  # integers with gaps come as objects
    text = frame.select_dtypes(["object", "string"])
    frame[text.columns] = text.mask(text == "")  # these packages have no other missing text
    frame.attrs = {
        VALUE_LABELS: {name: labels for name, labels in about.variable_value_labels.items() if labels},
        VARIABLE_LABELS: {name: label for name, label in about.column_names_to_labels.items() if label},
    }
    return frame
