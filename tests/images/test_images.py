"""Images as people save them, and images that the driver must never see."""

import os
import struct
import threading
from pathlib import Path

import numpy as np
import pytest
from support.kernels import KERNELS
from support.toolchain import SAVED_FORMS, assemble, bundle

from gpuiso._base import files as _files
from gpuiso._base.params import Entry
from gpuiso._images.image import read_image
from gpuiso.errors import CompileError

pytestmark = pytest.mark.no_gpu

PTX = (KERNELS / "parameters.ptx").read_bytes()
CLEAN = read_image(PTX)
UNTYPED = {name: entry._replace(params=None) for name, entry in CLEAN.entries.items()}


def patched(data, offset, layout, value):
    damaged = bytearray(data)
    struct.pack_into(layout, damaged, offset, value)
    return damaged


@pytest.mark.parametrize("form", SAVED_FORMS)
def test_saved_ptx_reads_like_the_clean_file(form, tmp_path):
    saved = SAVED_FORMS[form](PTX.decode())
    path = tmp_path / "mes données ü.ptx"
    path.write_bytes(saved)
    image = read_image(path)
    assert image == read_image(saved)
    assert (image.kind, image.size, image.entries) == ("ptx", len(saved), CLEAN.entries)
    assert image.data.isascii()
    assert image.data.index(0) == len(image.data) - 1
    assert image.data.split(b"\n")[: CLEAN.data.count(b"\n")] == CLEAN.data.split(b"\n")[:-1]


def test_ptxas_takes_the_normalised_text_for_the_clean_one():
    messy = ("// größe\r\n" + PTX.decode().replace("\t", "\xa0") + "\0").encode("utf-16")
    assert assemble(read_image(messy).data) == assemble(PTX)


@pytest.mark.parametrize(
    "convert", [bytes.decode, bytearray, memoryview, lambda data: np.frombuffer(data, np.uint8)]
)
def test_text_and_any_buffer_are_images(convert):
    assert read_image(convert(PTX)) == CLEAN


def test_an_image_cannot_change_after_it_was_checked():
    given = bytearray(assemble(PTX))
    image = read_image(given)
    given.clear()
    assert image.data == assemble(PTX)


@pytest.mark.parametrize(
    ("image", "error", "cause"),
    [
        ("kernels/saxpy.ptx", ValueError, r"file name .* pathlib.Path\('kernels/saxpy.ptx'\)"),
        (b"SAXPY.CUBIN", ValueError, "file name"),
        (__file__, ValueError, "file name"),
        (KERNELS / "ordinary.cu", ValueError, "CUDA C.. source.*tenant.compile"),
        ("__global__ void k(P p) { p.version = 1; }", ValueError, "CUDA C.. source"),
        ("\x7fELF\x02", ValueError, "read as text"),
        (KERNELS / "absent.ptx", FileNotFoundError, "absent.ptx"),
        (None, TypeError, "not NoneType"),
        (1 << 40, TypeError, "not int"),
        (b"", CompileError, "empty"),
        (b"\0" * 64, CompileError, "empty"),
        (" \n// nothing\n", CompileError, "empty"),
        (b"\x1f\x8b\x08\0\0\1", CompileError, "not PTX"),
        (".entry k() { ret; }", CompileError, r"\.version"),
        (b".version 8.0\n\0.entry k() { ret; }", CompileError, "NUL byte in line 2"),
        (Path(np.linalg._umath_linalg.__file__), CompileError, "not 64-bit CUDA code"),
    ],
    ids=lambda value: repr(value)[-24:],
)
def test_a_wrong_image_names_the_cause(image, error, cause):
    with pytest.raises(error, match=cause) as caught:
        read_image(image)
    assert error is not CompileError or caught.value.log


def test_a_file_over_the_limit_is_refused_unread(tmp_path):
    path = tmp_path / "huge.ptx"
    path.touch()
    os.truncate(path, 1 << 40)
    with pytest.raises(CompileError, match=r"1 TiB, and the limit is 256 MiB"):
        read_image(path)


def test_a_buffer_one_byte_over_the_limit_is_refused():
    with pytest.raises(CompileError, match="268435457 bytes"):
        read_image(np.broadcast_to(np.uint8(32), (256 << 20) + 1))


def test_a_pipe_is_held_to_the_limit_too(tmp_path, monkeypatch):
    monkeypatch.setattr(_files, "MAX_IMAGE_BYTES", len(PTX) - 1)
    pipe = tmp_path / "pipe"
    os.mkfifo(pipe)
    writer = threading.Thread(target=pipe.write_bytes, args=[PTX])
    writer.start()
    with pytest.raises(CompileError, match="too large"):
        read_image(pipe)
    writer.join()


@pytest.mark.parametrize(
    "options", [["sm_75"], ["sm_90", "-lineinfo"], ["sm_120"], ["sm_120", "--compile-only"]]
)
def test_a_cubin_gives_its_kernels_and_their_bounds(options):
    cubin = assemble(PTX, *options)
    assert read_image(cubin)[:5] == (cubin, "cubin", len(cubin), UNTYPED, True)
    assert UNTYPED["every_type"] == Entry(None, None, 96)


def test_a_fatbin_gives_what_its_readable_members_show():
    cubin = assemble(PTX)
    assert read_image(bundle(cubin, PTX))[3:5] == (CLEAN.entries, True)
    assert read_image(bundle(PTX, cubin))[3:5] == (CLEAN.entries, True)
    assert read_image(bundle(cubin))[3:5] == (UNTYPED, True)
    assert read_image(bundle(cubin, PTX, compress=True))[3:5] == ({}, False)


def test_a_fatbin_is_held_only_to_bounds_that_all_members_share():
    fatbin = bundle(assemble(PTX), PTX.replace(b".maxntid 96", b".maxntid 512"))
    assert read_image(fatbin).entries["every_type"].max_threads == 512


@pytest.mark.parametrize("kind", ["cubin", "fatbin"])
def test_every_truncation_is_refused(kind):
    whole = assemble(PTX) if kind == "cubin" else bundle(assemble(PTX), PTX)
    for length in range(1, len(whole)):
        with pytest.raises(CompileError, match=f"{kind} is truncated"):
            read_image(whole[:length])


def test_a_cubin_that_points_outside_itself_is_refused():
    cubin = assemble(PTX)
    segments, sections = struct.unpack_from("<QQ", cubin, 32)
    symbol_header = sections + 3 * 64
    (symbols,) = struct.unpack_from("<Q", cubin, symbol_header + 24)
    for offset, layout, value, cause in [
        (40, "<Q", 2**64 - 1, "section table ends"),
        (58, "<H", 8, "wrong sizes"),
        (62, "<H", 999, "string table is missing"),
        (segments + 32, "<Q", len(cubin), "segment ends"),
        (symbol_header, "<I", 1 << 20, "section's name"),
        (symbol_header + 32, "<Q", 2**63, "section ends"),
        (symbol_header + 32, "<Q", 25, "symbol table"),
        (symbol_header - 64 + 32, "<Q", 3, "has no end"),
        (symbols + 24, "<I", 1 << 20, "symbol's name"),
    ]:
        with pytest.raises(CompileError, match=cause):
            read_image(patched(cubin, offset, layout, value))


def test_a_fatbin_that_points_outside_itself_is_refused():
    fatbin = bundle(assemble(PTX))
    for offset, layout, value, cause in [
        (6, "<H", 0, "header is too short"),
        (8, "<Q", 0, "fatbin is empty"),
        (20, "<I", 0, "contradict"),
        (24, "<Q", len(fatbin), "member ends"),
        (32, "<I", len(fatbin), "contradict"),
        (52, "<I", len(fatbin), "member name ends"),
        (fatbin.index(b"\x7fELF") + 40, "<Q", len(fatbin), "cubin is truncated"),
    ]:
        with pytest.raises(CompileError, match=cause):
            read_image(patched(fatbin, offset, layout, value))
