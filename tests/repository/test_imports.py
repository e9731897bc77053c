import subprocess
import sys
from pathlib import Path

CHECK = Path(__file__).parents[2] / "scripts/check_imports.py"


def test_the_import_check_names_each_import_that_points_the_wrong_way(tmp_path):
    sources = {
        "runtimes/a.py": "from acptree.protocol import events\ndef f():\n    from acptree import actors\n",
        "actors/b.py": "import acptree.runtimes.pi.engine\nfrom acptree.runtimes.interface.engine import Engine\n",
    }
    for name, text in sources.items():
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_text(text)
    done = subprocess.run([sys.executable, CHECK, tmp_path], capture_output=True, text=True)
    assert done.returncode == 1
    assert [line.split(" ")[0] for line in done.stdout.splitlines()] == ["actors/b.py:1:", "runtimes/a.py:3:"]


def test_the_import_check_finds_a_circle_that_hides_under_type_checking_or_in_a_function(tmp_path):
    (tmp_path / "actors").mkdir()
    (tmp_path / "actors/a.py").write_text("if TYPE_CHECKING:\n    from acptree.actors.b import B\n")
    (tmp_path / "actors/b.py").write_text("def f():\n    from acptree.actors import a\n")
    done = subprocess.run([sys.executable, CHECK, tmp_path], capture_output=True, text=True)
    assert done.returncode == 1
    assert done.stdout.count("a circle of imports") == 1


def test_the_engine_can_be_started_before_anything_heavy_is_imported():
    code = (
        "import sys, acptree.cli.main, acptree.cli.commands.stdio, acptree.runtimes.registry as engines\n"
        "engines.finders()\n"
        "print([*{'trio', 'attrs', 'psutil'} & set(sys.modules)])"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"
