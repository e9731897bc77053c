"""A project on disk for tests of files and undo, and a thread of real pi that works in it."""

import os
import re
import sqlite3
import subprocess
import uuid
from contextlib import closing, contextmanager
from pathlib import Path

from acptree.conformance.model import Call
from tests.support.lab import eventually

GIT_ENV = {"PATH": "/usr/bin:/bin", "GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}


def git(folder, *words):
    settings = ("-c", "user.name=Tests", "-c", "user.email=tests@example.invalid", "-c", "protocol.file.allow=always")
    return subprocess.run(["git", *settings, *words], cwd=folder, env=GIT_ENV, check=True, capture_output=True).stdout


def repository(folder, files):
    """With `files` committed, if there are any."""
    folder.mkdir(parents=True, exist_ok=True)
    git(folder, "init", "-q")
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text.encode())
    if files:
        git(folder, "add", "-A")
        git(folder, "commit", "-qm", "Begin")
    return folder


def contents(folder, without=".git"):
    """Each file's bytes and whether it is executable, and where each link leads."""
    found = {}
    for top, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if name != without]
        for path in (Path(top, name) for name in (*files, *folders) if name != without):
            if path.is_symlink():
                found[str(path.relative_to(folder))] = os.readlink(path)
            elif path.is_file():
                found[str(path.relative_to(folder))] = (path.read_bytes(), bool(path.stat().st_mode & 0o100))
    return found


def read(path):
    return Call("read", {"path": path})


def write(path, content):
    return Call("write", {"path": path, "content": content})


def edit(path, old, new):
    return Call("edit", {"path": path, "edits": [{"oldText": old, "newText": new}]})


def bash(command):
    return Call("bash", {"command": command})


def work(lab, thread, *steps):
    """A turn that makes these calls one after another. Returns their cards, each with what the model was `told`.

    A step that is a function is something that happens between two calls, while the model thinks.
    """
    calls = [step for step in steps if not callable(step)]
    turn = begin_work(lab, thread, *steps).end()
    assert turn.stop == "end_turn", turn.error
    request = next(each for each in reversed(lab.model.requests) if any(turn.prompt in m.text for m in each.messages))
    results = [message for message in request.messages if message.role == "tool"][-len(calls) :]
    return [{**card, "told": result.text} for card, result in zip(turn.updates.tools, results, strict=True)]


def begin_work(lab, thread, *steps):
    def after(actions, reply):
        def answer(_request):
            for action in actions:
                action()
            return reply

        return answer

    replies = []
    actions = []
    for step in (*steps, "done"):
        if callable(step):
            actions.append(step)
        else:
            replies.append(after(actions, step if isinstance(step, str) else [step]))
            actions = []
    prompt = f"task {uuid.uuid4().hex}"
    lab.script[prompt] = replies
    turn = thread.start(prompt)
    turn.prompt = prompt
    return turn


@contextmanager
def running(lab, thread, script="true"):
    """A turn with one command, which runs `script` and then lasts as long as the block."""
    started, go = (lab.folder / f"{name}-{uuid.uuid4().hex[:8]}" for name in ("started", "go"))
    turn = begin_work(lab, thread, bash(f"{script}; touch {started}; until [ -e {go} ]; do sleep 0.02; done"))
    eventually(started.exists, "the command to start")
    yield turn
    go.touch()
    assert turn.end().stop == "end_turn"


def next_prompt(lab, thread):
    """What the model reads in a further prompt, beyond the prompt itself."""
    lab.script[probe := f"probe {uuid.uuid4().hex}"] = ["fine"]
    thread.say(probe)
    return lab.model.requests[-1].messages[-1].text.replace(probe, "").strip()


def start(lab, *flags, **options):
    return lab.editor("pi", "--no-spare", *flags, **options).new()


def lines(count, **changed):
    """A text of numbered lines. `line5="x"` replaces one."""
    return "".join(changed.get(f"line{number}", f"line {number}.") + "\n" for number in range(1, count + 1))


def texts(folder):
    return {name: each if isinstance(each, str) else each[0].decode() for name, each in contents(folder).items()}


def choose(option):
    return lambda _: {"outcome": {"outcome": "selected", "optionId": option}}


def command(thread, text, answer="yes"):
    thread.editor.answer = choose(answer)
    turn = thread.say(text)
    assert turn.stop == "end_turn", turn.error
    return turn


def asked(thread):
    """The text of the last question."""
    card = thread.editor.questions[-1]["params"]["toolCall"]
    return "\n".join([card["title"], *(each["content"]["text"] for each in card["content"])])


def listed(text, heading):
    """The lines of every list in an answer whose heading has these words."""
    lists = re.findall(r"([^\n]*):\n\n(`{3,})\n(.*?)\n\2", text, re.DOTALL)
    return [line for above, _, lines in lists if heading in above for line in lines.split("\n")]


def in_journal(lab, query):
    [file] = lab.home.glob("**/journal/journal.sqlite")
    with closing(sqlite3.connect(file)) as database:
        return database.execute(query).fetchall()
