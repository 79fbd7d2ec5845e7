"""The JSON Lines reader that episodes, recordings, labelled turns and listeners' answers share."""

import pytest
from pydantic import BaseModel

from appliance.core.errors import InputError, LimitError
from appliance.core.files import MAX_TEXT_BYTES
from appliance.core.json_lines import MAX_LINE_BYTES, iter_json_lines, read_json_lines


class Record(BaseModel):
    text: str


def test_byte_order_marks_crlf_and_blank_lines_are_accepted(tmp_path):
    path = tmp_path / "records.jsonl"
    path.write_bytes('\ufeff{"text": "a\u2028b"}\r\n\r\n\ufeff{"text": "c"}'.encode())
    assert [(number, record.text) for number, _, record in iter_json_lines(path, Record)] == [(1, "a\u2028b"), (3, "c")]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b"{}", "text"),
        (b'{"text":', "JSON"),
        ('{"text": "é"}'.encode("latin-1"), "UTF-8"),
        ('{"text": "a"}'.encode("utf-16"), "UTF-16"),
        (b" " * (MAX_LINE_BYTES + 1), "1 MB"),
    ],
    ids=["missing key", "truncated", "latin-1", "utf-16", "too long"],
)
def test_an_error_names_the_line_and_the_cause(tmp_path, line, cause):
    path = tmp_path / "records.jsonl"
    path.write_bytes(b'{"text": "a"}\n' + line)
    with pytest.raises(InputError, match=rf"records\.jsonl, line 2: .*{cause}"):
        read_json_lines(path, Record)


def test_only_the_streaming_reader_accepts_a_large_file(tmp_path):
    path = tmp_path / "records.jsonl"
    path.write_bytes(b'{"text": "a"}'.ljust(2**19) + b"\n")
    path.write_bytes(path.read_bytes() * (MAX_TEXT_BYTES // 2**19))
    assert len(list(iter_json_lines(path, Record))) == 32
    with pytest.raises(LimitError, match="16 MB"):
        read_json_lines(path, Record)
