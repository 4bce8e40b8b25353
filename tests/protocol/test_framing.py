from hypothesis import given
from hypothesis import strategies as st

from piewf_protocol.framing import Oversized, Splitter

LIMIT = 8


@given(st.lists(st.binary(max_size=12).map(lambda line: line.replace(b"\n", b"n"))), st.data())
def test_lines_come_out_the_same_however_the_stream_is_cut(lines, data):
    stream = b"".join(line + b"\n" for line in lines)
    cuts = sorted(data.draw(st.lists(st.integers(0, len(stream)))))
    splitter = Splitter(LIMIT)

    frames = [each for a, b in zip([0, *cuts], [*cuts, None], strict=True) for each in splitter.feed(stream[a:b])]

    assert ["long" if isinstance(each, Oversized) else each for each in frames] == [
        "long" if len(line) > LIMIT else line for line in lines if len(line) > LIMIT or line.strip()
    ]


def test_a_long_line_is_reported_before_it_ends():
    assert [type(each) for each in Splitter(LIMIT).feed(b"x" * 9)] == [Oversized]
