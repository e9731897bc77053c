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
