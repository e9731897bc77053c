"""The demo: `acptree run pi` has real pi fix a bug and run the check, as a scripted model tells it to."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from acptree.conformance.model import ByPrompt, Call, Pause, Request, ScriptedModel, Step, Text
from acptree.conformance.profile import load_profile

CACHE = Path(__file__).resolve().parent.parent / ".cache"
PROMPT = "greet.sh has a typo. Fix it and run it."
BEFORE = 'echo "Helo, $1!"\n'


def spoken(text: str) -> Iterator[Step]:
    for word in text.split(" "):
        yield from (Text(f"{word} "), Pause(0.04))


def fix(_: Request) -> Iterator[Step]:
    yield from spoken("The greeting is misspelt. I will correct it.")
    yield Call("edit", {"path": "greet.sh", "edits": [{"oldText": "Helo", "newText": "Hello"}]})


def report(request: Request) -> Iterator[Step]:
    yield from spoken(f"Fixed. The script now prints: {request.results[-1].text.strip()}")


def main() -> int:
    print("pi is real, and so are its edit and its shell command. The model is scripted, and runs on this machine.")
    script = ByPrompt({PROMPT: [fix, [Call("bash", {"command": "sh greet.sh world"})], report]})
    with tempfile.TemporaryDirectory() as scratch, ScriptedModel(script) as model:
        file = Path(scratch, "project/greet.sh")
        file.parent.mkdir()
        file.write_text(BEFORE)
        env = load_profile("pi").prepare(Path(scratch, "home"), model.url)
        env["PATH"] = os.pathsep.join([str(CACHE / "pi/node_modules/.bin"), str(CACHE / "node/bin"), env["PATH"]])
        print(f'\n$ cat greet.sh\n{BEFORE}\n$ acptree run pi "{PROMPT}"', flush=True)
        acptree = Path(sys.executable).with_name("acptree")
        status = subprocess.call([acptree, "run", "pi", PROMPT], cwd=file.parent, env=env)
        print(f"\n$ cat greet.sh\n{file.read_text()}", end="")
        return status or int(file.read_text() == BEFORE)


if __name__ == "__main__":
    sys.exit(main())
