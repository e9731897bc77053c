"""A shell's profile without the values of its secret variables. Standard library only."""

import json
import os
import re
from pathlib import Path

from acptree.supervision.sandbox.policy import Policy, without_passwords

# Only text that is written out is taken. What a profile works out, a command can work out only from what it may read.
# Quotes are kept, so that the profile stays valid also where an alias or an `eval` has quoted them again.
_ASSIGNMENT = re.compile(
    r"""(?x)
    (?: (?<![\w$-]) (?P<export> export[ \t]+ )? (?P<name> [A-Za-z_]\w* ) =
      | \b set (?:[ \t]+-[\w-]+)+ [ \t]+ (?P<fish> \w+ ) [ \t]+ )
    (?: (?: \\?' | '\\'' ) (?P<single> -----BEGIN[^']* | (?!\s) [^'\\\n]+ )
      | \\?" (?P<double> -----BEGIN[^"]* | (?!\s) [^"\\\n$`]+ )
      | (?P<bare> [^\s'"\\;&|()<>$`]+ ) )
    """
)


def without_secrets(text: str, secret_variable: str) -> str:
    is_secret = re.compile(secret_variable, re.DOTALL).match
    at = 0
    while match := _ASSIGNMENT.search(text, at):
        name = match["name"] or match["fish"]
        value = match["single"] or match["double"] or match["bare"]
        # A function's own `key=1` is no variable of the environment.
        is_variable = match["export"] or name.isupper()
        kept = "" if is_secret(f"{name if is_variable else '_'}={value}") else without_passwords(value)
        at = match.end() - len(value)  # An alias has further assignments in its value.
        if kept != value:
            text = text[:at] + kept + text[match.end() :]
    return text


def main(folder: str, profile: str) -> None:
    """Take the secrets out of a file that an engine has just made for the commands of the sandbox in `folder`."""
    policy = Policy(*json.loads(Path(folder, "policy.json").read_bytes()))
    text = os.fsdecode(Path(profile).read_bytes())
    Path(profile).write_bytes(os.fsencode(without_secrets(text, policy.secret_variable)))
