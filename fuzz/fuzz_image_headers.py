"""A damaged cubin or fatbin is refused, or else points only inside itself."""

import struct
import subprocess
import tempfile
from pathlib import Path

import atheris
from cuda.pathfinder import find_nvidia_binary_utility
from harness import ROOT, fuzz

with atheris.instrument_imports(include=["gpuiso"]):
    from gpuiso._images.binaries import ELF_MAGIC, FATBIN_MAGIC
    from gpuiso._images.image import read_image
    from gpuiso.errors import CompileError

PROGRAM_BITS = 1


def check_cubin(data):
    """Walk the tables as a trusting loader would: struct raises on any read beyond the end."""
    segments, sections = struct.unpack_from("<QQ", data, 32)
    segment_count, _, section_count = struct.unpack_from("<HHH", data, 56)
    for index in range(segment_count):
        offset, size = struct.unpack_from("<8xQ16xQ16x", data, segments + 56 * index)
        assert size == 0 or offset + size <= len(data)
    for index in range(section_count):
        kind, offset, size = struct.unpack_from("<4xI16xQQ24x", data, sections + 64 * index)
        assert kind != PROGRAM_BITS or size == 0 or offset + size <= len(data)


def check_fatbin(data):
    offset, size = struct.unpack_from("<HQ", data, 6)
    end = offset + size
    while offset < end:
        header_size, size = struct.unpack_from("<4xIQ48x", data, offset)
        offset += header_size + size
    assert offset == end <= len(data)


def image_headers(data):
    if not data.startswith((ELF_MAGIC, FATBIN_MAGIC)):
        return
    try:
        image = read_image(data)
    except CompileError as error:
        assert error.log
    except ValueError as error:
        assert "file name" in str(error), error
    else:
        assert image.data == data
        {"cubin": check_cubin, "fatbin": check_fatbin}[image.kind](data)


def seeds():
    nvcc, source = find_nvidia_binary_utility("nvcc"), ROOT / "tests/kernels/parameters.cu"
    for options in [
        "-cubin -arch=sm_75",
        "-cubin -arch=sm_80 -rdc=true",
        "-fatbin -arch=sm_75",
        "-fatbin -arch=compute_75 --no-compress",
    ]:
        with tempfile.TemporaryDirectory() as folder:
            output = Path(folder, "seed")
            subprocess.run([nvcc, *options.split(), source, "-o", output], check=True)
            yield output.read_bytes()


if __name__ == "__main__":
    fuzz(image_headers, seeds())
