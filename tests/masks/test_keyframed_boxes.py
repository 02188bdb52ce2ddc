import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from vinpaint.errors import InputError
from vinpaint.masks import box_file, keyframed_boxes
from vinpaint.masks.display_geometry import DisplayGeometry
from vinpaint.masks.keyframed_boxes import KeyframedBoxes
from vinpaint.media import ArrayClip
from vinpaint.utils.geometry import Rect

GEOMETRY = DisplayGeometry(ArrayClip(np.zeros((1, 100, 200, 3), np.uint8)))


@pytest.fixture(scope="module")
def read_rects(tmp_path_factory):
    path = tmp_path_factory.mktemp("boxes") / "boxes.csv"

    def parse_rects(text, hold=False, count=8):
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return [sorted(rects) for rects in KeyframedBoxes(path, GEOMETRY, count, hold).iterate_rects(range(count))]

    return parse_rects


def test_boxes_are_interpolated_linearly_between_keys(read_rects):
    frames = read_rects("frame,x,y,w,h\n1,0,10,20,20\n5,40,10,28,20\n")
    assert frames == [[], *([Rect(10 * n, 10, 20 + 2 * n, 20)] for n in range(5)), [], []]


def test_held_boxes_last_until_the_next_key_or_an_empty_row(read_rects):
    first = Rect(1, 1, 5, 5)
    second = Rect(9, 9, 5, 5)
    assert read_rects("0,1,1,5,5\n2,9,9,5,5\n4,,,,\n6,1,1,5,5", hold=True) == [
        [first],
        [first],
        [second],
        [second],
        [],
        [],
        [first],
        [first],
    ]


def test_ids_are_separate(read_rects):
    frames = read_rects("id,frame,x,y,w,h\ncar,0,0,0,5,5\ndog,0,50,50,5,5\ndog,2,70,50,5,5\nCar.,2,10,0,5,5")
    assert frames[1] == [Rect(5, 0, 5, 5), Rect(60, 50, 5, 5)]


@pytest.mark.parametrize(
    "text",
    [
        "0,1.5,2,3,4",
        "\ufeffFrame, X, Y, Width, Height\r\n0, 1.5, 2, 3, 4\r\n,,,,\r\n",
        "Boxes, take 2\n\nframe;x;y;w;h;note\n0;1,5;2;3;4;a, b\n",
        'h (px)\tw (px)\ty\tx\tframe\n4\t3\t2\t"1.5"\t0.0\n',
        "```csv\nframe,x,y,w,h\n0,1.5,2,3,4\n```\n",
        '# take 2, "final, really\n# a, b\n# c, d\nframe;x;y;w;h\n#todo\n0;1,5;2;3;4\n# 12"\n',
        "# x,y,w,h,frame\n1.5,2,3,4,0",
        "# frame,x,y,w,h\n0,1.5,2,3,4,car",
        "#,frame,x,y,w,h\n#1,0,1.5,2,3,4",
        "id,frame,x,y,w,h\n#1,0,1.5,2,3,4",
        "id,frame,x,y,w,h\ncar,0,1.5,2,3,4\nTotal,0,1.5,2,3,4",
    ],
)
def test_spreadsheet_dialects_are_parsed(read_rects, text):
    assert read_rects(text, count=1) == [[Rect(1, 2, 4, 4)]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "has no box"),
        ("frame,x,y,x2,y2\n0,1,1,5,5", "no column w, h"),
        ("0,1,1,5,5\n8,1,1,5,5", "line 2: there is no frame 8"),
        ("0,1,one,5,5", "y is 'one'"),
        ("0,1,1,-5,5", "below 0"),
        ("0,0.5,0.5,0.1,0.2", "in pixels"),
        ("frame,x,y,w,h\n0,1,5,2,3,4", "decimal comma"),
        ("0,1,1,5,5\n0,9,9,5,5\n4,1,1,5,5", "give each an id"),
        ("id,frame,x,y,w,h\ncar,0,1,1,5,5\n#car,2,1,1,5,5", "line 3: '#car' may be an id, or a commented-out key"),
        ("id,frame,x,y,w,h\n#1,0,1,one,5,5", "line 2: y is 'one'"),
        ("id,frame,x,y,w,h\n# 1,0,1,1,5,5", "has no box.*line 2 skipped"),
        ("0,1,1,5,5,a\n0,200,1,5,5,b\n4,300,1,5,5,b", "line 2: the id 'b' is never inside the frame"),
        ("0,1,1,5,5,a\n0,-30,10,9,9,b\n4,10,-30,9,9,b", "line 2: the id 'b' is never inside the frame"),
        pytest.param("0,1,1,5,5\n" + "," * 200_001, "line 2: the row is longer than 200,000", id="long row"),
        pytest.param("0,1,1,5,5\n" + '"\n",' * 60_000, "line 2: the row is longer than 200,000", id="multi-line row"),
        pytest.param("0,1,1,5,5\n" * 10_001, "10,001 boxes on frame 0, and the limit is 10,000", id="box count"),
        ("0,1,1,5,5".encode("utf-16"), "UTF-8"),
    ],
)
def test_invalid_or_ambiguous_file_is_rejected(read_rects, text, message):
    with pytest.raises(InputError, match=message):
        read_rects(text)


@pytest.mark.parametrize(
    ("text", "expected_count", "expected_notice"),
    [
        ("id,frame,x,y,w,h\n#1,0,1,1,5,5\n#2,0,9,9,5,5\n# checked", 2, None),
        ("id,frame,x,y,w,h\ncar,0,1,1,5,5\n#2,0,9,9,5,5", 2, "line 3: read as a box with an id such as '#2'"),
        ("id,frame,x,y,w,h\ncar,0,1,1,5,5\n# dog,0,9,9,5,5", 1, "line 3: skipped as a comment"),
        ("0,1,1,5,5\n#0,9,9,5,5", 1, "line 2: skipped as a comment"),
        ("0,1,1,5,5\nTotal,1,1,5,5", 1, "line 2: skipped as a comment or a total"),
        ("id,frame,x,y,w,h\ntotal,0,1,1,5,5\ntotal,1,1,1,5,5", 1, None),
        ("0,1,1,5,5\n0,500,1,5,5", 1, "line 2: the box is outside the frame"),
    ],
)
def test_no_row_is_dropped_silently(tmp_path, text, expected_count, expected_notice):
    (path := tmp_path / "boxes.csv").write_text(text)
    boxes = KeyframedBoxes(path, GEOMETRY, 8, hold=True)
    assert sum(rect.area > 0 for rect in next(boxes.iterate_rects([0]))) == expected_count
    assert [expected_notice in notice for notice in boxes.notices] == [True] * bool(expected_notice)


def test_track_may_cross_the_frame_between_keys_outside_it(read_rects):
    frames = read_rects("0,-50,10,5,5,car\n2,250,10,5,5,car")
    assert [[rect for rect in rects if rect.area] for rects in frames[:3]] == [[], [Rect(100, 10, 5, 5)], []]


def test_possible_thousands_separator_is_rejected(read_rects):
    with pytest.raises(InputError, match=r"line 2: frame is '1\.000': write 1000 or 1\.0000"):
        read_rects("0,1,1,5,5\n1.000,1,1,5,5", count=1001)
    assert read_rects("1.000,1.000,1.000,15.000,0.500", count=1001)[1] == [Rect(1, 1, 15, 1)]


def test_the_id_limit_stops_the_parser_at_that_line(read_rects, monkeypatch):
    monkeypatch.setattr(box_file, "MAX_ID_COUNT", 3)
    with pytest.raises(InputError, match="line 4: there are more than 3 ids"):
        read_rects("".join(f"0,1,1,5,5,{index}\n" for index in range(4)) + 'malformed,"')


def test_rows_take_no_more_memory_than_is_counted(tmp_path):
    row_count = 10_000
    (path := tmp_path / "boxes.csv").write_text("".join(f"{i // 10},1,1,5,5,{i % 10}\n" for i in range(row_count)))
    with pytest.raises(InputError, match="line 101: --max-memory allows only 100 rows"):
        KeyframedBoxes(path, GEOMETRY, row_count, hold=False, max_bytes=100 * keyframed_boxes._BYTES_PER_ROW)
    tracemalloc.start()
    try:
        boxes = KeyframedBoxes(path, GEOMETRY, row_count // 10, hold=False)
        assert tracemalloc.get_traced_memory()[1] < boxes.memory_bytes
    finally:
        tracemalloc.stop()


@given(st.dictionaries(st.integers(0, 7), st.tuples(*[st.integers(2, 45)] * 4), min_size=1), st.booleans())
def test_interpolation_matches_keys_and_stays_within_their_range(read_rects, keys, hold):
    frames = read_rects("\n".join(",".join(map(str, (frame, *box))) for frame, box in keys.items()), hold)
    assert all(frames[frame] == [Rect(*box)] for frame, box in keys.items())
    x_values = [box[0] for box in keys.values()]
    assert all(min(x_values) <= frames[frame][0].x <= max(x_values) for frame in range(min(keys), max(keys)))


@given(st.text('0123456789,;.-e\n\t" xywh#', max_size=40))
def test_any_text_is_parsed_or_rejected(read_rects, text):
    try:
        assert any(read_rects(text))
    except InputError as error:
        assert "--boxes" in str(error)
