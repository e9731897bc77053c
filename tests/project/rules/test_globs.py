"""The files that a rule's glob covers."""

import pytest

from acptree.project.rules.allowed import Allowed
from acptree.project.rules.denied import Denied
from acptree.project.rules.rule import rule
from acptree.protocol.calls import Call
from acptree.protocol.events import ToolCall


@pytest.mark.parametrize(
    ("glob", "path", "allowed", "denied"),
    [
        ("*.py", "a/b.py", True, True),
        ("*.py", "../b.py", False, True),
        ("./*.py", "a/b.py", False, False),
        ("src", "src/a/b", True, True),
        ("src/*.py", "src/a/b.py", False, False),
        ("src/**/*.py", "src/b.py", True, True),
        ("**", "a/.git/config", False, True),
        (".github/**", ".github/workflows/ci.yml", True, True),
        ("src/**", "SRC/a", False, True),
        ("../other/**", "../other/a", True, True),
        ("app/[id].js", "app/[id].js", True, True),
    ],
)
def test_a_glob_is_read_strictly_to_allow_and_generously_to_deny(tmp_path, glob, path, allowed, denied):
    call = Call("write", ToolCall("id"), writes=(str(tmp_path / path),))
    rules = [rule(f"edit:{glob}")]
    assert Allowed(rules, str(tmp_path)).covers(call) == allowed
    assert bool(Denied(rules, str(tmp_path)).rule_against(call)) == denied
