"""Has a released acptree write one file of each format: `python -m tests.state.released.record ACPTREE OUT.json`."""

import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from acptree.conformance.model import ScriptedModel
from tests.support import lab as labs
from tests.support.fakes.atomic.rig import AtomicRig
from tests.support.fakes.zcode.rig import ZCodeRig
from tests.support.rigs import PiRig

RIGS = {"pi": PiRig, "atomic": AtomicRig, "zcode": ZCodeRig}
KEPT = ("state/**/*", "home/.pi/agent/sessions/**/*", "home/.zcode-bridge/**/*", "traces/*", "report.json", "*.toml")


def placeholders(folder):
    """pi names a project's folder of sessions after its path."""
    return {"<ROOT>": str(folder), "<SLUG>": str(folder).strip("/").replace("/", "-")}


def use(lab, acptree):
    facts = {}
    for name, make in RIGS.items():
        rig = make(lab)
        editor = rig.editor(*(("--trace", str(lab.folder / "traces")) if name == "pi" else ()), version=2)
        thread = editor.new()
        prompt = rig.answers(f"An old answer of {name}")
        message_id = thread.say(prompt, idempotencyKey="old/key").message_id
        thread.request("session/set_title", title="Old name").result()
        facts[name] = {"id": thread.id, "prompt": prompt, "messageId": message_id}
        if name == "pi":
            unsaved = editor.new()
            unsaved.request("session/set_title", title="Never prompted").result()
            facts["unsaved"] = unsaved.id
        if name == "zcode":
            thread.choose("mode", "edit")
        editor.close()
    lab.serve("pi", "--no-spare").process.terminate()
    profile = lab.folder / "profile.toml"
    where = "from acptree.conformance.profile import BUILT_IN; print(BUILT_IN)"
    built_in = subprocess.check_output([acptree.with_name("python"), "-P", "-c", where], text=True).strip()
    profile.write_bytes(Path(built_in, "pi.toml").read_bytes())
    judge = [acptree, "conform", "--profile", profile, "--only=initialize", "--json", lab.folder / "report.json"]
    subprocess.run([*judge, "--", acptree, "pi", "--no-spare"], env=lab.env, check=True)
    return facts


def record(acptree):
    labs.ACPTREE = acptree
    with tempfile.TemporaryDirectory(prefix="released") as scratch, ScriptedModel() as model:
        folder = Path(scratch).resolve()
        lab = labs.Lab(folder, model)
        lab.env["ACPTREE_STATE_DIR"] = str(folder / "state")
        try:
            facts = use(lab, acptree)
        finally:
            lab.finish()
        found = sorted(path for pattern in KEPT for path in folder.glob(pattern) if path.is_file())
        files = {str(path.relative_to(folder)): path.read_text() for path in found}
    text = json.dumps({"facts": facts, "files": files}, indent=1, ensure_ascii=False)
    return in_general(text, placeholders(folder) | {"<BIN>": str(acptree.parent)})


def in_general(text, paths):
    for placeholder, path in paths.items():
        text = text.replace(path, placeholder)
    return re.sub(r"""(?<=[\s"])/[^\s"]*?(?=/node_modules/|/runtimes/)""", "<INSTALL>", text) + "\n"


if __name__ == "__main__":
    Path(sys.argv[2]).write_text(record(Path(sys.argv[1])))
