"""One sequence: a seed's moves, each played through a driver and then shown to the oracle."""

import copy
import itertools
import os
from collections import Counter
from contextlib import suppress
from functools import partial
from random import Random

import attrs

from tests.project.model.answers import Text
from tests.project.model.commands import files_in, free_names, some_command
from tests.project.model.disk import LONG_AGO, as_text, tokens_in
from tests.project.model.oracle import USER, Oracle


class Sequence:
    def __init__(self, setup, disk, editor, driver):
        self.setup = setup
        self.disk = disk
        self.editor = editor
        self.driver = driver
        self.oracle = Oracle(disk, editor)
        self.log = []
        self.counts = Counter()
        self.random = None
        self._numbers = itertools.count(1)
        self._views = {"a": {}, "b": {}}  # the lines that each model takes a file to have
        self._recent = "a.txt"

    def play(self):
        for seed in self.setup.moves:
            self.random = Random(seed)
            author = self.random.choice(self.setup.authors)
            if author == USER:
                self._users_move()
            else:
                self._threads_move(author)
        # Whatever has happened, it is put to the test of an undo.
        for name in self.oracle.threads:
            if self.oracle.threads[name].standing:
                self.random = Random(f"{name}{self.setup.moves[-1]}")
                self._undo(name)

    def _note(self, kind, words):
        self.log.append(words)
        self.counts["moves"] += 1
        self.counts[kind] += 1

    def _pick(self, **weights):
        return self.random.choices(list(weights), list(weights.values()))[0]

    def _new_line(self, author):
        return f"{author[0]}{next(self._numbers):04}"

    def _some_file(self):
        """Authors must meet in one file often."""
        files = files_in(self.oracle.tree)
        if self._recent not in files or self.random.random() < 0.5:
            self._recent = self.random.choice(files) if files else None
        return self._recent

    def _changed(self, text, new):
        lines = text.splitlines()
        at = self.random.randint(0, len(lines))
        lines[at : at + (self.random.random() < 0.4)] = [new]
        return as_text(lines)

    def _some_command(self, author):
        command = some_command(self.random, self.oracle.tree, self._new_line(author), self.disk.outside)
        if command.source in self.oracle.tree:
            # Moves come faster here than a file's times can tell apart.
            os.utime(self.disk.path(command.source), LONG_AGO)
            self._recent = command.line.split()[-1]
        return command

    # The user

    def _users_move(self):
        name = self._some_file()
        modified = [path for path in self.editor.buffers if self.editor.is_modified(path) and not path.is_symlink()]
        match self._pick(save=5, create=1, type=3, open=1, save_buffer=2 * bool(modified), command=3):
            case "save" if name:
                self._save(name)
            case "type" if name:
                line = self._new_line(USER)
                self.editor.type(self.disk.path(name), lambda text: self._changed(text, line))
                self._note("typings", f"user types in {name}: {tokens_in(self.editor.text(self.disk.path(name)))}")
                self.oracle.typed(line)
            case "open" if name:
                self._note("openings", f"user opens {name}")
                self.editor.open(self.disk.path(name))
            case "save_buffer":
                path = self.random.choice(modified)
                self._note("saves", f"user saves the buffer of {path.name}")
                self.editor.save(path, self.editor.text(path))
                self.oracle.acted(USER, writes=True, may_move=False)
            case "command":
                command = self._some_command(USER)
                self._note("user's commands", f"user runs {command.line}")
                self.disk.shell(command.line)
                self.oracle.acted(USER, writes=command.writes, may_move=command.may_move)
            case _:
                self._save(self.random.choice(free_names(self.oracle.tree)))

    def _save(self, name):
        old = self.oracle.tree.get(name)
        text = self._changed(old.data.decode() if old else "", self._new_line(USER))
        in_place = self.random.random() < 0.5
        self._note("saves", f"user saves {name}{' in place' if in_place else ''}: {tokens_in(text)}")
        self.disk.save(name, text, in_place=in_place)
        self.oracle.acted(USER, writes=True, may_move=False)

    # Threads

    def _threads_move(self, name):
        thread = self.oracle.threads[name]
        if thread.in_command:
            move = self._pick(act=4, end_command=3, kill=self.setup.two_adapters)
        else:
            undo = 3 * bool(thread.standing)
            redo = 2 * bool(thread.undos)
            move = self._pick(edit=5, write=2, read=2, run=4, begin_command=3, end_turn=2, undo=undo, redo=redo)
        getattr(self, f"_{move}")(name)

    def _in_turn(self, name):
        if not self.oracle.threads[name].turn:
            prompt = f"task {name}{next(self._numbers)}."
            self.log.append(f"{name} begins {prompt}")
            self.driver.begin_turn(name, prompt)
            self.oracle.began_turn(name, prompt)

    def _end_turn(self, name):
        thread = self.oracle.threads[name]
        if thread.in_command:
            self._end_command(name)
        if thread.turn:
            self._note("turns", f"{name} ends its turn")
            self.driver.end_turn(name)
            self.oracle.ended_turn(name)

    def _kill(self, name):
        self._note("kills in a command", f"{name} is killed")
        self.driver.kill(name)
        self.oracle.ended_turn(name)

    def _command(self, name, how, run):
        self._in_turn(name)
        by_script = self.oracle.threads[name].in_command
        if not by_script:
            self.oracle.began_command(name)
        command = self._some_command(name)
        self._note("commands", f"{name} {how} {command.line}")
        run(command.line)
        found = self.oracle.acted(name, writes=command.writes, may_move=command.may_move, by_script=by_script)
        for path in found.paths:
            self._views[name].pop(path, None)

    def _run(self, name):
        self._command(name, "runs", partial(self.driver.run, name))
        self.oracle.ended_command(name)

    def _begin_command(self, name):
        self._command(name, "begins a long command with", partial(self.driver.begin_command, name))

    def _act(self, name):
        """This stands for a script's work, which the command line does not show."""
        self._command(name, "goes on with", self.disk.shell)

    def _end_command(self, name):
        self._note("long commands", f"{name} ends its command")
        self.driver.end_command(name)
        self.oracle.ended_command(name)

    def _read(self, name):
        path = self._some_file()
        if path is None:
            return
        self._in_turn(name)
        if self.random.random() < 0.3:
            self._note("reads", f"{name} runs cat {path}")
            self.driver.run(name, f"cat {path}")
            text = self.oracle.tree[path].data
        else:
            self._note("reads", f"{name} reads {path}")
            text = self.driver.read(name, path)
        self._views[name][path] = tokens_in(text)
        self.oracle.unchanged(name)

    def _edit(self, name):
        path = self._some_file()
        lines = tokens_in(self.oracle.tree[path].data) if path else []
        if not lines:
            return
        old = self.random.choice(lines)
        line = self._new_line(name)
        new = self.random.choice(([line], [old, line]))
        tool = partial(self.driver.edit, name, path, old, "\n".join(new))
        if self._use_tool(name, f"edits {path}: {old} to {new}", tool, path, line, {old} - set(new)):
            view = self._views[name].get(path, [])
            with suppress(ValueError):
                view[view.index(old) : view.index(old) + 1] = new
                return
            self._views[name].pop(path, None)

    def _write(self, name):
        """A model writes a new file, or one that it has read, however long ago."""
        views = self._views[name]
        names = [each for each in free_names(self.oracle.tree) if each in views or each not in self.oracle.tree]
        if not names:
            return
        path = self.random.choice([each for each in names if each in views] or names)
        line = self._new_line(name)
        text = self._changed(as_text(views.get(path, ())), line)
        tool = partial(self.driver.write, name, path, text)
        if self._use_tool(name, f"writes {path}: {tokens_in(text)}", tool, path, line, set(views.get(path, ()))):
            views[path] = tokens_in(text)
        self._recent = path

    def _use_tool(self, name, words, tool, path, line, may_lose):
        self._in_turn(name)
        kill = self.random.choice(("before", "after")) if self._is_killed(0.06) else None
        self._note("edits", f"{name} {words}" + (f", and is killed {kill} the write" if kill else ""))
        file = self.disk.path(path)
        buffer = copy.deepcopy(self.editor.buffers[file]) if self.editor.is_modified(file) else None
        succeeded = tool(kill)
        self.log[-1] += f" ({succeeded})"
        self.oracle.edited(name, path, line, may_lose, buffer, succeeded, self.driver.notices)
        for other in self.disk.hard_links(self.oracle.tree).get(path, set()) - {path}:
            self._views[name].pop(other, None)
        self.counts["refused edits"] += succeeded is False
        if succeeded is None:
            self.counts["kills in an edit"] += 1
            self._views[name].pop(path, None)
            self.oracle.ended_turn(name)
        return succeeded

    def _is_killed(self, chance):
        return self.random.random() < chance and self.setup.two_adapters

    # Undo and redo

    def _undo(self, name):
        self._end_turn(name)
        self._views[name].clear()
        turn = self.oracle.threads[name].standing[-1]
        paths = sorted(turn.by_edit | turn.by_command)
        argument = self.random.choice(("1", "1", "1", "2", "2", "3", self.random.choice(paths or ["1"])))
        self._note("undos", f"{name} /undo {argument}")
        asked = _Asked()

        def answer(text, options):
            asked.question = Text(text)
            self.oracle.asked(name, asked.question)
            if USER in self.setup.authors and self.random.random() < 0.1:
                self._users_move()
                asked.disturbed = True
            asked.links = self.disk.hard_links(self.oracle.tree)
            asked.option = self._pick(yes=12, no=1, edits=6 * ("edits" in options))
            is_killed = self._is_killed(0.12) and asked.question.offered and not asked.disturbed
            self.log.append(f"{text}\n-> {asked.option}" + (", and is killed" if is_killed else ""))
            return asked.option, self.random.random() if is_killed and asked.option != "no" else None

        text = self.driver.slash(name, f"/undo {argument}", answer)
        if text is None:
            self.counts["kills in an undo"] += 1
            self.driver.slash(name, "/diff", None)
        self.log.append(f"{text}")
        if asked.option == "no" or (text or "").startswith("Nothing was"):
            self.oracle.refused(name, Text(text))
            return
        self.counts["undos carried out"] += 1
        self.oracle.undid(name, argument, asked.question, asked.option == "edits", text and Text(text), asked.links)
        if self.random.random() < 0.4:
            self._redo(name)

    def _redo(self, name):
        self._end_turn(name)
        self._views[name].clear()
        self._note("redos", f"{name} /redo")
        text = self.driver.slash(name, "/redo", None)
        self.log.append(text)
        self.oracle.redid(name, Text(text))


@attrs.define
class _Asked:
    question: Text | None = None
    option: str = "no"
    links: dict = attrs.Factory(dict)
    disturbed: bool = False  # The user made a move while the question was open.
