"""The platforms that an archive is built for, and where things lie in one."""

import platform
from pathlib import Path

import attrs

# 3.14 takes 7 % longer to start acptree, and so longer than a virtual environment of 3.11 does.
PYTHON = "3.13"


@attrs.frozen
class Platform:
    name: str  # as the ACP registry has it
    conda: str
    wheels: str  # as uv has it
    oldest: tuple[str, str]  # the oldest system that must run it, as a virtual package of conda

    @property
    def system(self) -> str:
        return self.name.partition("-")[0]

    @property
    def windows(self) -> bool:
        return self.system == "windows"

    @property
    def has_bubblewrap(self) -> bool:
        """Whether the archive brings it. On Linux for Arm, the sandbox takes the system's."""
        return self.name == "linux-x86_64"

    @property
    def suffix(self) -> str:
        return ".zip" if self.windows else ".tar.gz"

    # These are relative to the folder of the runtime.

    @property
    def python(self) -> Path:
        return Path("python.exe" if self.windows else f"bin/python{PYTHON}")

    @property
    def standard_library(self) -> Path:
        return Path("Lib" if self.windows else f"lib/python{PYTHON}")

    @property
    def extensions(self) -> Path:
        return Path("DLLs") if self.windows else self.standard_library / "lib-dynload"

    @property
    def site_packages(self) -> Path:
        return self.standard_library / "site-packages"


# Node 22 needs no older system than these.
_GLIBC = ("__glibc", "2.28")
_MACOS = ("__osx", "11.0")
_WINDOWS = ("__win", "10")

PLATFORMS = {
    each.name: each
    for each in (
        Platform("linux-x86_64", "linux-64", "x86_64-manylinux_2_28", _GLIBC),
        Platform("linux-aarch64", "linux-aarch64", "aarch64-manylinux_2_28", _GLIBC),
        Platform("darwin-x86_64", "osx-64", "x86_64-apple-darwin", _MACOS),
        Platform("darwin-aarch64", "osx-arm64", "aarch64-apple-darwin", _MACOS),
        Platform("windows-x86_64", "win-64", "x86_64-pc-windows-msvc", _WINDOWS),
        Platform("windows-aarch64", "win-arm64", "aarch64-pc-windows-msvc", _WINDOWS),
    )
}


def this_platform() -> Platform:
    arm = platform.machine().lower() in ("arm64", "aarch64")
    return PLATFORMS[f"{platform.system().lower()}-{'aarch64' if arm else 'x86_64'}"]
