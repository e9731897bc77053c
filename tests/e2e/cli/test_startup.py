"""What start-up leaves out, and that it is there for whoever needs it."""

import subprocess
import sys

import psutil
import pytest

PROGRAM = """
import sys
from acptree.cli.startup import lean_imports
with lean_imports():
    import hashlib, trio
assert "_hashlib" not in sys.modules and "_ssl" not in sys.modules
assert hashlib.sha256(b"").hexdigest().startswith("e3b0c442")
import ssl
from trio.testing import memory_stream_pair
trio.SSLStream(memory_stream_pair()[0], ssl.create_default_context(), server_hostname="localhost")
assert ssl.__file__ and trio._ssl._stdlib_ssl.SSLError is ssl.SSLError
"""


def test_a_deferred_module_loads_when_it_is_used():
    subprocess.run([sys.executable, "-P", "-c", PROGRAM], check=True)


@pytest.mark.skipif(sys.platform != "linux", reason="reads the process's memory map")
def test_a_turn_through_pi_does_not_load_openssl(lab):
    editor = lab.editor("pi", "--no-spare")
    assert editor.new().say("hello").text == "ok"
    assert [each.path for each in psutil.Process(editor.adapter.pid).memory_maps() if "libssl" in each.path] == []
