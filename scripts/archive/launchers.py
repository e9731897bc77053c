"""The commands at the top of an archive. Each starts the Python beside it, wherever the folder has been put."""

import io
import shutil
import zipfile
from pathlib import Path

from scripts.archive import project
from scripts.archive.platforms import Platform

RUNTIME = "runtime"


def write(platform: Platform, top: Path) -> None:
    python = f"{RUNTIME}/{platform.python.as_posix()}"
    programs = {}
    for name, entry in project.COMMANDS.items():
        module, function = entry.split(":")
        programs[name] = f"from {module} import {function}\n\n{function}()\n"
    if platform.windows:
        distlib = top / RUNTIME / platform.site_packages / "distlib"
        stub = (distlib / ("t64-arm.exe" if platform.name.endswith("aarch64") else "t64.exe")).read_bytes()
        shutil.rmtree(distlib)
        for name, program in programs.items():
            (top / f"{name}.exe").write_bytes(_executable(stub, python, program))
    else:
        shell = _template("launcher").replace("@PYTHON@", python)
        scripts = {name: shell + program for name, program in programs.items()}
        scripts["install"] = _template("install").replace("@COMMANDS@", " ".join(programs))
        for name, text in scripts.items():
            (top / name).write_text(text, encoding="utf-8", newline="\n")


def _template(name: str) -> str:
    return Path(__file__).with_name(f"{name}.template").read_text(encoding="utf-8")


def _executable(stub: bytes, python: str, program: str) -> bytes:
    """Make the launcher that pip writes too. It runs the Python on its `#!` line on the zip file at its own end."""
    zipped = io.BytesIO()
    with zipfile.ZipFile(zipped, "w") as file:
        member = zipfile.ZipInfo("__main__.py")
        member.create_system = 0  # The default depends on the machine that builds.
        file.writestr(member, program)
    first_line = f"#!<launcher_dir>/{python} -I\n".replace("/", "\\")
    return stub + first_line.encode() + zipped.getvalue()
