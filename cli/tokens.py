"""The bearer token that `serve` and `connect` share, and which addresses are this machine's own."""

import ipaddress
import os
import re
import secrets
from pathlib import Path

from acptree.cli.parser import Parser
from acptree.runtimes.interface.settings import AT_START, Options
from acptree.state.files import state_folder, write_private

VARIABLE = "ACPTREE_TOKEN"


def add_token_flag(parser: Parser) -> None:
    about = f"the file that holds the bearer token (default: {VARIABLE})"
    parser.setting("token-file", about, str, "FILE", not_per_project=AT_START)


def own_token_file() -> Path:
    return state_folder() / "token"


def read_token(parser: Parser, file: str | Path) -> str:
    try:
        return _checked(parser, Path(file).expanduser().read_text(encoding="utf-8-sig", errors="replace"), str(file))
    except OSError as error:
        parser.error(f"the token file {file} cannot be read: {error.strerror}.")


def _checked(parser: Parser, text: str, source: str) -> str:
    if not re.fullmatch(r"[!-~]+", text.strip()):
        parser.error(f"{source} must hold one token, of printable ASCII without spaces.")
    return text.strip()


def given_token(parser: Parser, options: Options) -> str | None:
    # Taken out of the environment, where every command that an engine runs would find it.
    variable = os.environ.pop(VARIABLE, "")
    if options.token_file and (options.source("token-file") == "flag" or not variable.strip()):
        return read_token(parser, options.token_file)
    return _checked(parser, variable, VARIABLE) if variable.strip() else None


def generated_token(parser: Parser) -> str:
    file = own_token_file()
    if not file.exists():
        try:
            write_private(file, secrets.token_urlsafe(32).encode() + b"\n", durable=True)
        except OSError as error:
            parser.error(f"no token was given, and none can be stored: {error}.")
    return read_token(parser, file)


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"
