import bz2
import gzip
import io
import lzma
import tarfile
import zipfile

import pandas as pd
import pyarrow as pa
import pytest

from jaxstab.tables import limits, read_table

TABLE = b"x,y\n" + b"1.5,0\n2.5,1\n" * 1000


def zipped(members):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return file.getvalue()


def tarred(content):
    file, member = io.BytesIO(), tarfile.TarInfo("sales/all.csv")
    member.size = len(content)
    with tarfile.open(fileobj=file, mode="w:gz") as archive:
        archive.addfile(member, io.BytesIO(content))
    return file.getvalue()


PACKERS = {
    "gzip": gzip.compress,
    "bzip2": bz2.compress,
    "xz": lzma.compress,
    "zstd": lambda content: pa.compress(content, "zstd", asbytes=True),
    "zip": lambda content: zipped(
        {"a/": "", "a/t.data": content, "a/t.names": "?", "Index": "?", "__MACOSX/._t.data": "?"}
    ),
    "tar.gz": tarred,
}


@pytest.mark.parametrize("pack", PACKERS.values(), ids=PACKERS)
def test_a_packed_table_is_read_whole_or_refused(write, monkeypatch, pack):
    packed = pack(TABLE)
    assert read_table(write(packed), "y").x[:, 0].tolist() == [1.5, 2.5] * 1000
    with pytest.raises(ValueError, match="damaged"):
        read_table(write(packed[:-9]), "y")
    monkeypatch.setattr(limits, "MAX_BYTES", len(TABLE) - 1)
    with pytest.raises(ValueError, match="the limit is"):
        read_table(write(packed), "y")


def test_a_binary_table_may_be_packed_too(write):
    content = pd.DataFrame({"x": [1.5, 2.5], "y": [0, 1]}).to_parquet()
    assert read_table(write(zipped({"t.parquet": content})), "y").x.tolist() == [[1.5], [2.5]]


def test_an_archive_of_two_tables_names_them(write):
    with pytest.raises(ValueError, match=r"'train\.csv', 'test\.csv'\. Unpack it"):
        read_table(write(zipped({"train.csv": TABLE, "test.csv": TABLE})), "y")
