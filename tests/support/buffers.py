"""The files of the tests' editor, which behave as Zed's do: LF inside, the file's own line ends when saved."""

from pathlib import Path


class Buffers:
    def __init__(self, project):
        self.folders = [project]
        self.held = {}  # by path: a text that differs from the disk's, typed in or not yet reloaded
        self.written = []
        self.format = lambda text: text
        self.refuses = self.silent = False

    def serve(self, method, params):
        """The fields of the response, or None for none."""
        path = Path(params["path"])
        if self.silent:
            return None
        try:
            if not any(map(path.is_relative_to, self.folders)):
                raise FileNotFoundError(path)
            return {"result": self.read(path) if method == "fs/read_text_file" else self.write(path, params["content"])}
        except (OSError, ValueError) as error:
            return {"error": {"code": -32002, "message": str(error)}}

    def read(self, path):
        return {"content": self.held[path] if path in self.held else path.read_text(encoding="utf-8-sig")}

    def write(self, path, text):
        if self.refuses:
            raise PermissionError("The buffer is read-only")
        crlf = path.exists() and b"\r\n" in path.read_bytes()
        path.write_text(self.format(text.replace("\r\n", "\n")), encoding="utf-8", newline="\r\n" if crlf else "\n")
        self.held.pop(path, None)
        self.written.append(path)
        return {}


class CodeCompanionBuffers(Buffers):
    """It reads the disk, and writes an open file through its buffer, which gains a blank line."""

    def read(self, path):
        return {"content": path.read_text() if path.exists() else ""}

    def write(self, path, text):
        return super().write(path, f"{text}\n" if path in self.held else text)


class AvanteBuffers(Buffers):
    """It gives an open file without its last newline. It writes the disk, and never answers if the buffer has edits."""

    def __init__(self, project):
        super().__init__(project)
        self.loaded = {}  # by path: the texts with which its buffer counts as unmodified

    def serve(self, method, params):
        path = Path(params["path"])
        if method == "fs/read_text_file" or path not in self.held:
            return super().serve(method, params)
        is_modified = self.held[path] not in self.loaded.setdefault(path, [path.read_text()])
        path.write_text(params["content"])
        if is_modified:
            return None
        self.held[path] = params["content"]
        self.loaded[path].append(params["content"])
        return {"result": {}}

    def read(self, path):
        return {"content": self.held[path].removesuffix("\n")} if path in self.held else super().read(path)
