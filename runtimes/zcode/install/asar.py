"""The desktop app's version, from the index of its `app.asar`."""

import json

from acptree.runtimes.zcode.install.json_files import BadFile

MAX_INDEX_BYTES = 64 << 20
MAX_MANIFEST_BYTES = 1 << 20

_ADVICE = "Reinstall ZCode, or set ZCODE_APP_VERSION to its version."


def packed_version(path: str) -> str | None:
    """Return the `version` of the archive's top-level package.json, or None if there is no archive."""
    try:
        with open(path, "rb") as archive:
            head = archive.read(16)
            content_start = 8 + int.from_bytes(head[4:8], "little")
            index_size = int.from_bytes(head[12:16], "little")
            if not 2 <= index_size <= min(MAX_INDEX_BYTES, content_start - 16):
                raise BadFile(path, "is damaged: its header is not that of an asar archive", _ADVICE)
            match json.loads(archive.read(index_size)):
                case {"files": {"package.json": {"size": int(size), "offset": str(offset)}}} if (
                    0 < size <= MAX_MANIFEST_BYTES
                ):
                    archive.seek(content_start + int(offset))
                    match json.loads(archive.read(size)):
                        case {"version": str(version)}:
                            return version
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise BadFile(path, f"cannot be read ({error.strerror})", _ADVICE) from None
    except (ValueError, RecursionError):
        raise BadFile(path, "is damaged: its index or its package.json is not JSON", _ADVICE) from None
    raise BadFile(path, "is damaged: it holds no package.json with a version", _ADVICE)
