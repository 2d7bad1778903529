import gzip
import zipfile

import pytest
from upath import UPath

from divshift import InputError
from divshift.io.streams import open_stream

TEXT = "вид,n\n" + "".join(f"Quercus,{number}\n" for number in range(500))
PACKED = gzip.compress(TEXT.encode())


def read(path):
    with open_stream(UPath(path)) as stream:
        return stream.read()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1251"])
def test_text_that_is_still_named_gz_is_read(encoding, tmp_path):
    (tmp_path / "a.csv.gz").write_bytes(TEXT.encode(encoding))
    assert read(tmp_path / "a.csv.gz").decode(encoding) == TEXT


@pytest.mark.parametrize("content", [PACKED, TEXT.encode()], ids=["packed", "unzipped"])
def test_a_gz_in_a_zip_is_read(content, tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("a.csv.gz", content)
    assert read(tmp_path / "a.zip/a.csv.gz").decode() == TEXT


DAMAGED = {
    "one byte": PACKED[:1],
    "cut": PACKED[:-20],
    "overwritten start": b"text" * 4 + PACKED[16:],
    "lost start": PACKED[50:],
    "only zeros": bytes(1000),
}


@pytest.mark.parametrize("damage", DAMAGED)
def test_damaged_gzip_is_still_called_so(damage, tmp_path):
    (tmp_path / "a.csv.gz").write_bytes(DAMAGED[damage])
    with pytest.raises(InputError, match=r"a\.csv\.gz: the file is cut short or damaged"):
        read(tmp_path / "a.csv.gz")
