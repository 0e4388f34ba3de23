import pytest
from golden_files import check_golden
from language_helpers import GOLDEN, outline, read

from cse.errors import SpecError


@pytest.mark.parametrize("path", sorted(GOLDEN.glob("good/*.cse")), ids=lambda path: path.stem)
def test_typed_program(path):
    programs = read(path.read_text(encoding="utf-8"), path.name)
    check_golden(path.with_suffix(".txt"), "\n".join(map(outline, programs.values())))


@pytest.mark.parametrize("path", sorted(GOLDEN.glob("bad/*.cse")), ids=lambda path: path.stem)
def test_message(path):
    with pytest.raises(SpecError) as caught:
        read(path.read_text(encoding="utf-8"), path.name)
    check_golden(path.with_suffix(".txt"), f"{caught.value}\n")
