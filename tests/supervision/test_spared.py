"""Which programs outlive the thread that started them."""

import os
import shutil

import psutil

from acptree.supervision.child import Child
from acptree.supervision.spared import SPARED
from acptree.supervision.spawn import Launch
from acptree.supervision.supervisor import Actor
from tests.harness.lab import alive


async def test_a_folder_spares_the_postgres_whose_data_is_in_it_and_no_other(tmp_path):
    for folder in ("kept/v18", "kept-not"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "link").symlink_to("kept")
    shutil.copy(shutil.which("sh"), tmp_path / "postgres")
    shutil.copy(shutil.which("sh"), tmp_path / "other")
    cases = {
        ("postgres", "kept/v18", ""): True,
        ("postgres", ".", f'-D "{tmp_path}/kept"'): True,
        ("postgres", "kept-not", f'-D "{tmp_path}/kept-not"'): False,
        ("other", "kept", ""): False,
    }
    workers = {}
    async with Actor("test", "test").running() as root:
        for program, folder, flags in cases:
            script = f""""{tmp_path}/{program}" -c 'sleep 600 & echo $!; wait' {flags} & read _"""
            keep = SPARED | {str(tmp_path / "link")}
            launch = Launch(("sh", "-c", script), str(tmp_path / folder), {"PATH": os.environ["PATH"]}, keep)
            child = Child(root, "sh", launch)
            workers[program, folder, flags] = psutil.Process(int(await child.stdout.receive_some()))
    living = {case: alive(worker) for case, worker in workers.items()}
    for worker in filter(alive, workers.values()):
        worker.kill()
    assert living == cases
