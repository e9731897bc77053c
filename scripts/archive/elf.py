"""Strips a Linux binary. `strip` is not on every machine, and gives other bytes with each version and processor."""

import struct

_MAGIC = b"\x7fELF\x02\x01"  # 64 bits, and little-endian
_HEADER = struct.Struct("<32xQQ6xHHHH")
_SEGMENT = struct.Struct("<8xQ16xQ")
_SECTION = struct.Struct("<8xQ8xQQ")
_IS_LOADED = 2


def stripped(binary: bytes) -> bytes:
    """Return a binary with only what the loader reads. The symbols for debuggers are four fifths of Python's size."""
    if not binary.startswith(_MAGIC):
        raise ValueError("This is not a 64-bit, little-endian ELF file.")
    segments, sections, segment_size, segment_count, section_size, section_count = _HEADER.unpack_from(binary)
    end = max(sum(_SEGMENT.unpack_from(binary, segments + n * segment_size)) for n in range(segment_count))
    kept = bytearray(binary[:end])
    # patchelf adds a segment behind the symbols. They cannot be cut off then, but zeros take no room in an archive.
    for n in range(section_count):
        flags, start, size = _SECTION.unpack_from(binary, sections + n * section_size)
        if not flags & _IS_LOADED and start + size <= end:
            kept[start : start + size] = bytes(size)
    # There is no table of sections any more.
    kept[0x28:0x30] = bytes(8)
    kept[0x3C:0x40] = bytes(4)
    return bytes(kept)
