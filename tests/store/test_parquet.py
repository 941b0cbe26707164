import errno
import json
import os
import stat
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from halengine import InputError
from halengine.pipeline.keys import content_key, table_digest
from halengine.store.base import DamagedError
from halengine.store.codec import decode, encode
from halengine.store.parquet import FORMAT_FILE, index_of, open_store
from halengine.store.pieces import cut, joined

KEY, OTHER = "a" * 64, "b" * 64


def tables(value=1.0):
    return {"row_people": pd.DataFrame({"x": [value, np.nan]}), "fits": pd.DataFrame({"fit": ["outcome"]})}


@pytest.fixture(params=["disk", "s3"])
def store(request, tmp_path):
    return open_store(
        tmp_path / "store" if request.param == "disk" else request.getfixturevalue("s3_address")
    )


def test_an_entry_comes_back_as_written(store):
    assert not store.has(KEY)
    store.write(KEY, "nuisance", tables())
    again = open_store(store.address, must_exist=True).read(KEY)
    assert list(again) == ["row_people", "fits"]
    pd.testing.assert_frame_equal(again["row_people"], tables()["row_people"])
    assert list(store.read(KEY, row_level=False)) == ["fits"]


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.data())
def test_values_types_and_the_order_of_levels_survive(data):
    def column(values):
        return data.draw(st.lists(values, min_size=rows, max_size=rows))

    rows = data.draw(st.integers(0, 6))
    kind = data.draw(
        st.sampled_from([st.text("aé' \n,"), st.integers(-5, 5), st.floats(-9, 9), st.booleans()])
    )
    levels = data.draw(st.lists(kind, min_size=1, max_size=5, unique=True))
    frame = pd.DataFrame(
        {
            "number": np.array(column(st.floats()), dtype=float),
            "hash": np.array(column(st.integers(0, 2**64 - 1)), dtype=np.uint64),
            "fold": np.array(column(st.integers(0, 9)), dtype=np.int8),
            "text": pd.array(column(st.none() | st.text()), dtype="str"),
            "level": pd.Categorical.from_codes(column(st.integers(-1, len(levels) - 1)), levels),
        }
    )
    plain = frame[["number", "text"]].assign(
        count=pd.array(column(st.none() | st.integers(0, 2**62)), dtype="Int64"),
        flag=pd.array(column(st.none() | st.booleans()), dtype="boolean"),
    )
    for table in (frame, plain):
        again = decode(encode(table))
        pd.testing.assert_frame_equal(again, table, check_exact=True)
        assert table_digest(again) == table_digest(table)


@pytest.mark.parametrize("harm", ["flip", "truncate", "delete"])
@pytest.mark.parametrize("part", ["table", "index"])
def test_damage_is_seen_and_writing_again_mends_it(store, part, harm):
    store.write(KEY, "nuisance", tables())
    name = store.contents(KEY)["row_people"][0] if part == "table" else index_of(KEY)
    content = store.files.read(name).to_pybytes()
    if harm == "delete":
        store.files.delete(name)
    else:
        flipped = (
            content.replace(b"row_people", b"row_peoplf")
            if part == "index"
            else content[:9] + b"~" + content[10:]
        )
        store.files.write(name, flipped if harm == "flip" else content[:-9])
    assert not store.has(KEY)
    with pytest.raises(DamagedError, match=name):
        store.read(KEY)
    store.write(KEY, "nuisance", tables())
    assert store.has(KEY)


def test_an_entry_copied_under_another_key_is_not_trusted(store):
    store.write(KEY, "nuisance", tables())
    for file in store.files.under(f"entries/{KEY}"):
        store.files.write(file.name.replace(KEY, OTHER), store.files.read(file.name))
    assert "another entry" in store.damage(OTHER)


def test_racing_writers_leave_one_whole_entry(store):
    def write_and_read(value):
        mine = open_store(store.address)
        mine.write(KEY, "nuisance", {"a": tables(value)["row_people"], "b": tables(value)["row_people"]})
        found = mine.read(KEY)
        return found["a"].equals(found["b"])

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(write_and_read, map(float, range(12))))


@pytest.mark.parametrize("files_that_fit", range(3))
def test_a_full_disk_leaves_the_old_entry_and_no_draft(tmp_path, monkeypatch, files_that_fit):
    store = open_store(tmp_path)
    store.write(KEY, "nuisance", tables(1.0))
    room = iter(range(files_that_fit))

    def fsync(descriptor):
        if next(room, None) is None:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", fsync)
    with pytest.raises(OSError, match="No space"):
        store.write(KEY, "nuisance", tables(2.0))
    assert store.read(KEY)["row_people"]["x"][0] == 1.0
    assert not list(tmp_path.rglob(".draft-*"))


@pytest.mark.parametrize("made_beforehand", [False, True])
def test_only_the_owner_can_read_it(tmp_path, made_beforehand):
    root = tmp_path / "store"
    if made_beforehand:
        root.mkdir(mode=0o755)
    open_store(root).write(KEY, "ingest", tables())
    assert not [path for path in (root, *root.rglob("*")) if stat.S_IMODE(path.stat().st_mode) & 0o077]


def test_opening_creates_nothing(tmp_path):
    assert not open_store(tmp_path / "store").has(KEY)
    with pytest.raises(InputError, match="no store"):
        open_store(tmp_path / "store", must_exist=True)
    assert not list(tmp_path.iterdir())


def test_a_later_format_is_refused(tmp_path):
    (tmp_path / FORMAT_FILE).write_text(json.dumps({"format": 3}))
    with pytest.raises(InputError, match=r"format 3.*Upgrade"):
        open_store(tmp_path)


@pytest.mark.parametrize(
    "address", ["s3://key:hunter2@bucket/a", "s3://b/a?secret_key=hunter2", "ftp://hunter2/a"]
)
def test_an_unusable_address_is_refused_and_not_repeated(address):
    with pytest.raises(InputError) as refusal:
        open_store(address)
    assert "hunter2" not in str(refusal.value)


def test_paths_stay_short(tmp_path):
    store = open_store(tmp_path)
    store.write(content_key("any"), "ingest", {"row_source": registry(2000)})
    assert max(len(file.name) for file in store.files.under("entries")) <= 65


def registry(rows, start=0):
    columns = {f"x{k}": np.random.default_rng(k).normal(size=start + rows) for k in range(20)}
    frame = pd.DataFrame(columns | {"id": [f"P{k}" for k in range(start + rows)]})[start:]
    return frame.reset_index(drop=True)


@settings(max_examples=12, deadline=None, derandomize=True)
@given(st.integers(512, 3000), st.booleans(), st.sampled_from([3, 2000]))
def test_a_table_in_pieces_comes_back_whole(rows, shuffled, levels):
    generator = np.random.default_rng(rows)
    frame = registry(rows).assign(
        source=pd.Categorical(generator.choice(["b", "a"], rows), ["b", "a"]),
        source_row=generator.permutation(rows) if shuffled else np.arange(rows),
        level=pd.Categorical.from_codes(generator.integers(-1, 3, rows), [f"L{-k}" for k in range(levels)]),
        late=pd.array([None] * (rows - 1) + ["text"], dtype="str"),
        count=pd.array([None] * (rows - 1) + [2**60 + 1], dtype="Int64"),
        day=pd.to_datetime(generator.integers(9999, size=rows), unit="D").as_unit("ms"),
    )
    blocks = [[decode(encode(piece)) for piece in block] for block in cut(frame)]
    assert max(map(len, blocks)) > 1
    pd.testing.assert_frame_equal(joined(blocks, list(frame.columns)), frame, check_exact=True)


@pytest.mark.parametrize("later", [registry(6001), registry(6000).drop(index=100).reset_index(drop=True)])
def test_a_row_added_or_removed_stores_few_rows_again(tmp_path, later):
    store = open_store(tmp_path)
    store.write(KEY, "ingest", {"row_source": registry(6000)})
    first = sum(file.size for file in store.files.under("entries"))
    store.write(OTHER, "ingest", {"row_source": later})
    assert sum(file.size for file in store.files.under("entries")) < 1.25 * first
    pd.testing.assert_frame_equal(store.read(OTHER)["row_source"], later)


def test_an_index_cannot_name_a_file_outside_the_store(tmp_path):
    store = open_store(tmp_path)
    piece = {"file": "entries/../../data.parquet", "sha256": ""}
    store.files.write_document(index_of(KEY), {"key": KEY, "tables": {"fits": {"blocks": [[piece]]}}})
    assert "no table of this store" in store.damage(KEY)


def test_a_missing_bucket_is_named(s3_address):
    with pytest.raises(InputError, match="no bucket named 'absent'"):
        open_store("s3://absent/store")
