"""Lists of objects as other tools export them."""

import bz2
import gzip
import io
import lzma
import subprocess
import zipfile

import pytest

MD5 = "a1" * 16
SHA256 = "B2" * 32


def enqueue_list(env, content, *options, exit_code=0):
    return env.run_ctq("enqueue", "q", "t", "--objects", env.write_file("in", content), *options, exit_code=exit_code)


# Each case is (content, --column or None, expected objects).
ACCEPTED_LISTS = {
    "an object equal to the column's name": ("name,size\nx,1\nname,2\ny,3\n", "name", ["x", "name", "y"]),
    "an object equal to the column's name in a sparse row": ("name,size\nname,\n", "name", ["name"]),
    "concatenated exports": ('\ufeff"ID","N"\r\n"a","1"\r\n\ufeff"ID","N"\r\n"b","2"\r\n', "id", ["a", "b"]),
    "blanks in quotes": ('id,path\n1,"notes "\n2," x"\n3, "y" \n4, z \n', "path", ["notes ", " x", "y", "z"]),
    "DROID's extra cells": ('"ID","UP","PATH","PUID"\n"1",,"/a.xls","fmt/59","fmt/61"\n', "PATH", ["/a.xls"]),
    "DROID's extra cells without quotes": ("PATH,FORMAT_COUNT,PUID\n/a.xls,2,fmt/59,fmt/61\n", "PATH", ["/a.xls"]),
    "quotes in unquoted cells": ('id,title\n9/1,A 7" reel\n5" disk,"a,b"\n', "id", ["9/1", '5" disk']),
    "titles with separators": ("Export, May\nBy,ana,\n\nid,title,size\na,x,1\n", "id", ["a"]),
    "merged cells above the header": ("Details,,Values\nid,title,size\na,x,1\n", "id", ["a"]),
    "a title above a single column": ("Export\n\nid\na\n", "id", ["a"]),
    "a year as the column's name": ("2023,2024\na,b\n", "2024", ["b"]),
    "the output of find": ("file\nfile/a.tif\n", None, ["file", "file/a.tif"]),
    "a column's name among other words": ("name\nplace\n", None, ["name", "place"]),
    "digests as objects": (f"{MD5}\n{SHA256}\n", None, [MD5, SHA256]),
    "a name that begins like bzip2": ("BZh9.tif\n", None, ["BZh9.tif"]),
}


@pytest.mark.parametrize("case", ACCEPTED_LISTS)
def test_exported_list_is_read_exactly(file_env, case):
    content, column, expected_objects = ACCEPTED_LISTS[case]
    enqueue_list(file_env, content, *(["--column", column] if column else []))
    assert [entry["object"] for entry in file_env.get_records("peek", "q")] == expected_objects


# Each case is (content, --column or None, expected cause).
REJECTED_LISTS = {
    "a data cell": ("ID,PATH,TYPE\n1,/s,Folder\n2,/s/a,File\n3,/s/b,File\n", "folder", "in:1: there is no column"),
    "a data cell in a row with extra cells": ("a,b,c,d\n1,File,3,4,5,6\n1,x,3,4\n", "file", "line 2 has that text"),
    "a data cell below an unnamed column": (",type\n0,File\n1,File\n2,x\n", "file", "looks like data"),
    "a data cell of a single column": ("name\nx\nfile\ny\n", "file", "its columns are 'name'"),
    "a data cell under another separator": ("id,tags\n1,a;file;b\n2,c;d;e\n", "file", "its columns are 'id', 'tags'"),
    "a column's number": ("OK,3,a.tif\nOK,9,b.tif\n", "3", "--column takes a name"),
    "a repeated header of a single column": ("id\na\nid\nb\n", "id", "in:3: 'id' may be a repeated header"),
    "an unquoted separator before the column": ('title,id\nMaps, old,"b"\n', "id", "the row has 3 cells"),
    "an unquoted separator in DROID's path": ("PATH,HASH,FORMAT_COUNT\n/a,b,,2\n", "PATH", "the row has 4 cells"),
    "a misplaced quote in a quoted cell": ('id,title\na,"7" reel\nb,x\nc,"y"\n', "id", "in:2: a quote is misplaced"),
    "md5sum": (f"{MD5}  data/a.tif\n", None, "checksum manifest"),
    "sha256sum --binary after a comment": (f"# May\r\n{SHA256} *a.tif\r\n", None, "in:2: the line has a digest"),
    "an escaped name": (f"\\{MD5}  a\\nb\n", None, "checksum manifest"),
    "a BagIt manifest with a tab": (f"\ufeff{MD5}\tdata/a.tif\n", None, "checksum manifest"),
    "a BSD tag": (f"SHA256 (a.tif) = {SHA256}\n", None, "checksum manifest"),
    "openssl dgst": (f"MD5(a.tif)= {MD5}\n", None, "checksum manifest"),
    "hashdeep": (f"%%%% HASHDEEP-1.0\n%%%% size,md5,filename\n##\n1,{MD5},/a\n", None, "hashdeep list"),
    "hashdeep as CSV": (f"%%%% HASHDEEP-1.0\n%%%% size,md5,filename\n1,{MD5},/a,b\n", "filename", "hashdeep list"),
    "a header above handles": ("handle\n10673/4\n", None, "give --column handle"),
    "a header above paths": ("FILE_PATH\r\n/s/a.tif\r\n", None, "give --column FILE_PATH"),
    "an unusual header above handles": ("hdl\n9/1\n9/2\n9/3\n", None, "give --column hdl"),
    "a header with several columns": ('"title","item_id"\n"Maps","7"\n', None, "give --column item_id"),
}


@pytest.mark.parametrize("case", REJECTED_LISTS)
def test_misleading_list_is_rejected_with_cause(file_env, case):
    content, column, expected_cause = REJECTED_LISTS[case]
    result = enqueue_list(file_env, content, *(["--column", column] if column else []), exit_code=65)
    assert expected_cause in result.stderr
    assert not file_env.queue_directory.exists()


def test_null_separated_list_accepts_names_that_resemble_other_formats(file_env):
    enqueue_list(file_env, f"handle\0{MD5}  a.tif\0", "-0")
    assert file_env.get_pending() == ["handle", f"{MD5}  a.tif"]


def test_quoted_blank_selects_only_exact_object(env):
    env.enqueue_objects("notes")
    enqueue_list(env, 'path,size\n"notes ",1\n', "--column", "path")
    env.run_ctq("cancel", "q", "--objects", "in", "--column", "path")
    assert env.get_pending() == ["notes"]


@pytest.mark.parametrize("psql_options", [[], ["-A"], ["--csv"], ["-A", "-P", "footer=off"], ["-P", "footer=off"]])
def test_psql_header_is_rejected(file_env, postgres, psql_options):
    query = "select '10673/' || n as handle from generate_series(1, 2) n"
    output = file_env.run_command("psql", "-X", *psql_options, postgres.url, "-c", query).stdout
    assert "-At" in enqueue_list(file_env, output, exit_code=65).stderr


def compress_with_zstd(content):
    return subprocess.run(["zstd"], input=content, stdout=subprocess.PIPE, check=True).stdout


def compress_with_zip(content):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("list", content)
    return buffer.getvalue()


COMPRESSORS = {
    "gzip": gzip.compress,
    "bzip2": bz2.compress,
    "xz": lzma.compress,
    "zstd": compress_with_zstd,
    "ZIP": compress_with_zip,
}


@pytest.mark.parametrize("format_name", COMPRESSORS)
def test_compressed_file_is_rejected_with_format_name(file_env, format_name):
    path = file_env.write_file("in", COMPRESSORS[format_name](b"id\na\n"))
    for options in (["--entries"], ["t", "--objects"], ["t", "-0", "--objects"], ["t", "--column", "id", "--objects"]):
        assert format_name in file_env.run_ctq("enqueue", "q", *options, path, exit_code=65).stderr
