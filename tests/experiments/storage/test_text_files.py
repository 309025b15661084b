"""Text files are read as the usual programs on Windows save them."""

import codecs
from pathlib import Path

import pytest

from seedbed.envs.errors import UsageError
from seedbed.experiments.storage.files import as_utf8

FILE = Path("runs.csv")
TEXT = "µ,±,°\n"  # too short for a statistical detector


@pytest.mark.parametrize(
    "content",
    [
        TEXT.encode("utf-8"),
        TEXT.encode("utf-8-sig"),
        TEXT.encode("cp1252"),
        codecs.BOM_UTF16_LE + TEXT.encode("utf-16-le"),
        codecs.BOM_UTF16_BE + TEXT.encode("utf-16-be"),
    ],
)
def test_every_encoding_gives_the_same_text(content):
    assert as_utf8(FILE, content) == TEXT.encode()


def test_a_log_that_ends_within_a_character_keeps_its_other_lines():
    assert as_utf8(FILE, (TEXT + "µ").encode()[:-1]).startswith(TEXT.encode())


@pytest.mark.parametrize(
    ("content", "message"),
    [(b"PK\x03\x04", "is a workbook"), (TEXT.encode("utf-16-le"), "Save it as UTF-8")],
)
def test_what_is_not_such_text_is_refused(content, message):
    with pytest.raises(UsageError, match=message):
        as_utf8(FILE, content)
