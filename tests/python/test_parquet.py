"""Parquet gives what the same rows give as CSV or JSONL."""

import ctypes.util
import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from helping import assert_same_weights, write_config, write_table

PROGRAM = Path(os.environ["PTRAIN_PROGRAM"])
LIBRARY = PROGRAM.parent / "libduckdb.so"
ROWS = [(i, i / 7, ["a b", 'say ""é""', "c"][i % 3], ["no", "yes"][i % 2]) for i in range(40)]

pytestmark = [
    pytest.mark.usefixtures("folder"),
    pytest.mark.skipif(not LIBRARY.exists(), reason="scripts/setup found no DuckDB"),
]


def write_parquet(name, query, options=""):
    duckdb, database, connection = ctypes.CDLL(str(LIBRARY.resolve())), ctypes.c_void_p(), ctypes.c_void_p()
    duckdb.duckdb_open(None, ctypes.byref(database))
    duckdb.duckdb_connect(database, ctypes.byref(connection))
    assert duckdb.duckdb_query(connection, f"COPY ({query}) TO 'made.parquet' {options}".encode(), None) == 0
    Path(name).parent.mkdir(exist_ok=True)
    Path("made.parquet").rename(name)


@pytest.fixture
def table():
    write_table("t.csv", "id,x,kind,y", [(a, b, f'"{c}"', d) for a, b, c, d in ROWS])
    write_config(
        "train = t.csv; label = y; categorical = kind",
        "fc = linear 2",
        "steps = 5; batch_size = 8; pieces = 2",
    )
    return "SELECT * FROM read_csv('t.csv', types = {'y': 'VARCHAR'})"


def test_a_table_whole_or_in_shards(ptrain, table):
    ptrain("a.ini", "output.dir=csv")
    write_parquet("it's [1].data", table)
    write_parquet("shards/0.parquet", f"{table} WHERE id < 9")
    write_parquet("shards/1.parquet", f"{table} WHERE id >= 9")
    for name in "it's [1].data", "shards":
        ptrain("a.ini", f"data.train={name}", "--overwrite", "-n", "2")
        assert_same_weights("run", "csv")


@pytest.mark.parametrize(
    ("layers", "label"), [("head = linear 256", ""), ("mean = pool mean; head = linear 2", "; label = y")]
)
def test_records_and_texts_to_classify(ptrain, layers, label):
    Path("t.jsonl").write_text(
        "".join(json.dumps({"text": f"{kind}\n{x}", "y": y, "more": [1]}) + "\n" for _, x, kind, y in ROWS)
    )
    write_parquet("t.parquet", "FROM read_json('t.jsonl')")
    write_config("train = t.jsonl" + label, f"tok = embedding 256 4; {layers}", "steps = 5")
    ptrain("a.ini", "output.dir=jsonl")
    ptrain("a.ini", "data.train=t.parquet")
    assert_same_weights("run", "jsonl")


def test_what_a_table_cant_hold_is_refused_until_it_is_ignored(ptrain, table):
    write_parquet("t.parquet", f"SELECT *, [x, x] AS pair FROM ({table})")
    assert "its column 'pair' holds DOUBLE[]" in ptrain("a.ini", "data.train=t.parquet", status=2).stderr
    ptrain("a.ini", "data.train=t.parquet", "data.ignore=pair")
    ptrain("a.ini", "output.dir=csv")
    assert_same_weights("run", "csv")


def test_pandas_index_is_no_input_and_the_hubs_classes_have_their_names(ptrain, table):
    features = json.dumps({"info": {"features": {"y": {"names": ["yes", "no"], "_type": "ClassLabel"}}}})
    query = f"SELECT id, x, kind, (y = 'no')::BIGINT AS y, id AS __index_level_0__ FROM ({table})"
    write_parquet("t.parquet", query, f"(KV_METADATA {{huggingface: '{features}'}})")
    ptrain("a.ini", "data.train=t.parquet")
    ptrain("a.ini", "output.dir=csv")
    assert_same_weights("run", "csv")


def test_columns_may_be_named_by_numbers(ptrain, table):
    write_parquet("t.parquet", f'SELECT x AS "0", id % 2 AS "1" FROM ({table})')
    assert "40 samples" in ptrain("a.ini", "data.train=t.parquet", "data.label=", "data.categorical=").stderr


def test_damage_is_named(ptrain, table):
    write_parquet("t.parquet", table)
    whole = Path("t.parquet").read_bytes()
    for content, cause in (whole[:-9], "cut off"), (whole[:4] + bytes(200) + whole[204:], "can't be read"):
        Path("t.parquet").write_bytes(content)
        errors = ptrain("a.ini", "data.train=t.parquet", status=2).stderr
        assert "t.parquet" in errors and cause in errors


@pytest.mark.skipif(bool(ctypes.util.find_library("duckdb")), reason="the system has DuckDB")
def test_without_the_library_it_says_how_to_get_it(table):
    write_parquet("t.parquet", table)
    shutil.copy(PROGRAM.with_name("ptrain-parquet"), ".")
    result = subprocess.run(
        [shutil.copy(PROGRAM, "./ptrain"), "a.ini", "data.train=t.parquet"],
        capture_output=True,
        text=True,
        check=False,
    )
    assert result.returncode == 2 and "conda-forge's libduckdb" in result.stderr
