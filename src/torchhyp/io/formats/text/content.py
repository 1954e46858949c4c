"""Load a text file, which may be compressed, as UTF-8 bytes."""

import importlib
import mmap
from pathlib import Path

import chardet

from ....errors import InputError
from ..files import CONVERSION_HINT, report_damage
from ..registry import BINARY_FORMATS, match_signature, read_header

TextContent = bytes | mmap.mmap

MAX_TEXT_BYTES = 2**31
_COMPRESSION_MODULES = {
    b"\x1f\x8b": "gzip",
    b"BZh": "bz2",
    b"\xfd7zXZ": "lzma",
    b"\x28\xb5\x2f\xfd": "compression.zstd",
}
_UTF8_ENCODINGS = ("ascii", "utf-8", "utf-8-sig")
# A table of numbers has too few letters to tell the legacy encodings apart.
_ENCODINGS = (*_UTF8_ENCODINGS, "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")


def read_text_content(path: Path) -> TextContent:
    """Return the content in UTF-8. An uncompressed UTF-8 file is memory-mapped."""
    content = _read_bytes(path)
    encoding = chardet.detect(content[: 2**14], include_encodings=_ENCODINGS)["encoding"]
    if encoding is None:
        raise InputError(f"the file is in an unknown binary format: {CONVERSION_HINT}")
    if encoding.lower() in _UTF8_ENCODINGS:
        return content
    return str(content, encoding, "replace").encode()


def _read_bytes(path: Path) -> TextContent:
    size_error = InputError(
        f"text is read up to {MAX_TEXT_BYTES / 2**30:g} GiB, and this is more: "
        "save the series as .npy or HDF5, which are read in parts"
    )
    if path.stat().st_size > MAX_TEXT_BYTES:
        raise size_error
    if not (module_name := match_signature(read_header(path), _COMPRESSION_MODULES)):
        with path.open("rb") as file:
            return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    module = importlib.import_module(module_name)
    with report_damage(getattr(module, "ZstdError", ValueError)), module.open(path, "rb") as file:
        content = file.read(MAX_TEXT_BYTES // 16)
        if content.startswith(tuple(BINARY_FORMATS)):
            raise InputError("only text is read compressed: decompress the file first")
        if len(content) < MAX_TEXT_BYTES // 16:
            return content
        file.seek(MAX_TEXT_BYTES)  # measures a large compressed file without holding it
        if file.read(1):
            raise size_error
        file.seek(0)
        return file.read()
