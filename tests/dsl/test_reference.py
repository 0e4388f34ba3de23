import re
from pathlib import Path

import pytest
from language_helpers import read

from cse.dsl.words import (
    DESIGN_NAMES,
    FIT_ATTRIBUTES,
    FIT_OPTIONS,
    FUNCTIONS,
    KEYWORDS,
    SOFT_FUNCTIONS,
    SOFT_KEYWORDS,
    STATISTICS,
    TABLE_PARTS,
)

REFERENCE = (Path(__file__).parents[2] / "docs" / "language.md").read_text(encoding="utf-8")
EXAMPLES = re.findall(r"```cse\n(.*?)```", REFERENCE, flags=re.DOTALL)


@pytest.mark.parametrize("number", range(len(EXAMPLES)))
def test_examples_check(number):
    text = EXAMPLES[number]
    assert list(read(text)) == re.findall(r"^estimator (\w+)", text, flags=re.MULTILINE) != []


def test_every_word_is_documented():
    documented = set(re.findall(r"\w+", " ".join(re.findall(r"`([^`\n]+)`", REFERENCE))))
    assert {*SOFT_KEYWORDS, *SOFT_FUNCTIONS, *TABLE_PARTS, *DESIGN_NAMES} - documented == set()
    assert {*FUNCTIONS, *KEYWORDS, *STATISTICS, *FIT_OPTIONS, *FIT_ATTRIBUTES} - documented == set()
