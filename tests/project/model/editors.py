"""Editors' buffers, each with the habits of a real editor. Both threads of a sequence are open in one editor."""

from pathlib import Path

import attrs

from tests.project.model.disk import tokens_in


@attrs.define
class Buffer:
    text: str
    modified: bool = False
    typed: set = attrs.Factory(set)
    deleted: set = attrs.Factory(set)


class Zed:
    """It reloads every clean buffer, and saves what the agent writes."""

    name = "zed"
    reloads = True

    def __init__(self, project):
        self.project = project
        self.folders = []  # The tests' editor adds to these.
        self.buffers = {}
        self.on_write = None  # called before and after a write is carried out

    # The user

    def text(self, path):
        buffer = self.buffers.get(path)
        if buffer and (buffer.modified or not self.reloads):
            return buffer.text
        return path.read_text()

    def open(self, path):
        if not self.is_modified(path):
            self.buffers[path] = Buffer(path.read_text())

    def is_modified(self, path):
        return path in self.buffers and self.buffers[path].modified

    def differs(self, path):
        if path not in self.buffers or not path.exists():
            return path in self.buffers
        return self.text(path) != path.read_text()

    def type(self, path, change):
        old = self.text(path)
        buffer = self.buffers.setdefault(path, Buffer(old))
        buffer.text = change(old)
        buffer.modified = True
        buffer.typed |= set(tokens_in(buffer.text)) - set(tokens_in(old))
        buffer.deleted |= set(tokens_in(old)) - set(tokens_in(buffer.text))

    def save(self, path, text):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        self.buffers[path] = Buffer(text)

    # The agent

    def serve(self, method, params):
        """The fields of the response, or None for none."""
        path = Path(params["path"])
        try:
            if not path.is_relative_to(self.project):
                raise FileNotFoundError(path)
            if method == "fs/read_text_file":
                return {"result": {"content": self.read(path)}}
            if self.on_write and self.on_write("before"):
                return None
            answers = self.write(path, params["content"])
            if self.on_write and self.on_write("after"):
                return None
            return {"result": {}} if answers else None
        except OSError as error:
            return {"error": {"code": -32002, "message": str(error)}}

    def read(self, path):
        return self.text(path)

    def write(self, path, text):
        """Returns whether the request is answered."""
        self.save(path, text)
        return True


class CodeCompanion(Zed):
    """It reads the disk. It writes an open file's buffer, split at each newline, which adds a blank line."""

    name = "CodeCompanion.nvim"

    def read(self, path):
        return path.read_text()

    def write(self, path, text):
        if path in self.buffers:
            self.save(path, f"{text}\n")
        else:
            path.write_text(text)
        return True


class Hidden(Zed):
    """Its buffers never reload."""

    name = "Neovim"
    reloads = False


class Avante(Hidden):
    """It gives a buffer with no last newline. It writes the disk, and cannot then reload a modified buffer."""

    name = "avante.nvim"

    def read(self, path):
        return self.text(path).removesuffix("\n") if path in self.buffers else path.read_text()

    def write(self, path, text):
        path.write_text(text)
        if self.is_modified(path):
            return False
        if path in self.buffers:
            self.buffers[path] = Buffer(text)
        return True


class Empty(Zed):
    """It answers each read with an empty text."""

    name = "empty"

    def read(self, path):
        return ""


EDITORS = {"zed": Zed, "codecompanion": CodeCompanion, "hidden": Hidden, "avante": Avante, "empty": Empty}
