"""The oracle. It knows who wrote each line, sees only the disk, the buffers and the words, and imports no product code.

1. No line of the user's or another thread's is gone, unless it was written during one of this thread's commands and
   the question said so.
2. An undo and then a redo give the same tree, in bytes and modes.
3. With one author, an undo gives exactly the earlier tree, or names what it could not.
4. The files that the answer lists are the files that changed.
"""

from collections import Counter
from pathlib import Path

from tests.project.model.answers import Text
from tests.project.model.disk import differing, places_of_lines, tokens_in
from tests.project.model.records import Difference, Thread, Turn, Undo

USER = "user"


class Violation(AssertionError):
    def __init__(self, rule, detail):
        super().__init__(f"{rule}: {detail}")
        self.rule = rule


def require(holds, rule, detail):
    if not holds:
        raise Violation(rule, detail)


def require_none(found, rule):
    require(not found, rule, sorted(found))


class Oracle:
    """Call one method after each move."""

    def __init__(self, disk, editor):
        self.disk = disk
        self.editor = editor
        self.tree = disk.tree()
        self.threads = {"a": Thread(), "b": Thread()}
        self.unsaved = set()  # the typed lines that have never been on disk
        self.dropped = set()  # the lines that somebody has taken out of one file, and that were left in another
        self.checks = Counter()
        self._places = places_of_lines(self.tree)
        self._branches = {disk.branch()}

    def look(self, author):
        """What a move has changed. For every open turn but its author's, that is somebody else's work."""
        tree = self.disk.tree()
        old = self._places
        new = places_of_lines(tree)
        found = Difference(
            self.tree,
            tree,
            {line: old[line] for line in old.keys() - new.keys()},
            {line: new[line] - old.get(line, set()) for line in new if not new[line] <= old.get(line, set())},
            {line for line in new if len(new[line]) > len(old.get(line, ()))},
        )
        for line in old.keys() & new.keys():
            if new[line] < old[line] and (old[line] - new[line]) & tree.keys():
                self.dropped.add(line)
        self.tree = tree
        self._places = new
        self._branches.add(self.disk.branch())
        for name, thread in self.threads.items():
            if thread.turn and name != author:
                thread.turn.shared |= found.paths
        self.unsaved -= new.keys()
        in_buffers = {line for buffer in self.editor.buffers.values() for line in tokens_in(buffer.text)}
        if author != USER:
            require_none(self.unsaved - in_buffers, "1. Typed lines were wiped")
        self.unsaved &= in_buffers
        return found

    # Moves that change nothing

    def unchanged(self, name):
        require_none(self.look(name).paths, "4. Files changed that nothing listed")

    def began_turn(self, name, prompt):
        self.unchanged(name)
        thread = self.threads[name]
        thread.turn = thread.turns[prompt] = Turn(prompt, self.tree)
        thread.standing.append(thread.turn)

    def ended_turn(self, name):
        self.unchanged(name)
        thread = self.threads[name]
        thread.turn.end = self.tree
        thread.turn = None
        thread.in_command = False

    def typed(self, line):
        self.unsaved.add(line)
        self.look(USER)

    # Saves and commands, which may destroy what they like

    def acted(self, author, *, writes, may_move, by_script=False):
        """A save or a command. Unless it `writes`, it only gives other names to lines that are there."""
        found = self.look(author)
        written = set(found.arrived) if writes else set()
        for name, thread in self.threads.items():
            if thread.in_command and may_move:
                thread.turn.moved |= found.paths
            if thread.in_command:
                self._follow_copies(thread, found, writes=writes, is_named=name == author and not by_script)
            if name == author:
                thread.turn.commanded |= written
                thread.turn.by_command |= found.paths
            elif thread.in_command:
                for line in written:
                    thread.turn.during.setdefault(line, []).append((author, found.arrived[line]))
        return found

    def _follow_copies(self, thread, found, *, writes, is_named):
        """A file that is linked, or fetched unseen, and then written in the same command, is one that it has made."""
        if writes:
            for line in thread.unfamiliar & self._places.keys():
                paths = self._places[line] & found.paths
                if paths:
                    thread.turn.during.setdefault(line, []).append((USER, paths))
            return
        thread.turn.copied |= found.multiplied
        thread.unfamiliar |= found.multiplied
        outside = {path for path in found.paths if path.startswith("/")}
        # Outside the project, an undo covers only the files that its own command line names.
        if outside and not is_named:
            thread.turn.shared |= outside
            thread.unfamiliar |= found.arrived.keys()

    def began_command(self, name):
        self.threads[name].in_command = True
        self.threads[name].unfamiliar = set()

    def ended_command(self, name):
        self.unchanged(name)
        self.threads[name].in_command = False

    # Edits

    def edited(self, name, path, new, may_lose, buffer, succeeded, notices):
        """`buffer` is the file's modified buffer as it was, if any. `succeeded` is None if the thread was killed."""
        found = self.look(name)
        turn = self.threads[name].turn
        typed = buffer.typed if buffer else set()
        deleted = buffer.deleted if buffer else set()
        lost = found.lost.keys() - may_lose - deleted
        is_set_aside = bool(lost and buffer)
        if is_set_aside:
            # Nothing may tell a line that the user took out of a buffer from one that the buffer never had.
            lost -= {line for copy in Text(notices()).rescued for line in tokens_in(Path(copy).read_text())}
            self.checks["saved texts set aside with a notice"] += 1
        require_none(lost, "1. An edit lost lines")
        if succeeded is False:
            require_none(found.paths, "4. An edit that was refused changed files")
        if succeeded:
            require(path in self._places.get(new, ()), "1. An edit that worked is not on disk", new)
        if path not in found.paths:
            return
        before = found.before[path].data if path in found.before else b""
        after = found.after[path].data
        require(after.endswith(b"\n") and b"\n\n" not in after, "1. An edit changed the ends of lines", after)
        saved = set(tokens_in(after)) - set(tokens_in(before)) - {new}
        if path in found.before and not is_set_aside:
            require_none(saved - typed - may_lose, "1. An edit brought back stale lines")
        turn.edited |= {new} | (saved & may_lose - typed)
        turn.by_edit |= found.paths
        turn.moved |= found.paths - {path}  # These are its hard links.
        if buffer:
            turn.shared |= found.paths

    # Undo

    def chosen(self, name, argument, question):
        """The turns that an undo is about. Where the user could not know that, the question's word counts."""
        thread = self.threads[name]
        if thread.in_order and argument.isdecimal():
            turns = thread.standing[-int(argument) :]
            named = question.prompts[:1]
            require(named == [turn.prompt for turn in turns[:1]], "3. The question names other turns", named)
            return turns
        return [thread.turns[prompt] for prompt in question.prompts]

    def refused(self, name, answer):
        self.unchanged(name)
        require(len(self._branches) > 1 or not answer.blames_a_switch, "3. There was no switch of branch", answer.text)

    def undid(self, name, argument, question, only_edits, answer, links):
        """`answer` is None if the thread was killed, and has been loaded again. `links` are the earlier hard links."""
        thread = self.threads[name]
        turns = self.chosen(name, argument, question)
        found = self.look(name)
        if answer is None and not found.paths:
            return
        self._check_lines(found.lost, turns, question, only_edits)
        require_none(_files(found.paths, found) - question.offered, "4. The question did not list files that changed")
        if answer:
            self._check_lists(found, answer)
            self._check_unsaved(answer.left_as_unsaved - question.left_as_unsaved)
        elif not only_edits:
            require_none(_files(question.offered, found) - found.paths, "4. A killed undo was left half done")
        self._check_earlier_tree(found, turns, argument, only_edits, answer or question, links)
        whole = turns if argument.isdecimal() else []
        thread.standing = [turn for turn in thread.standing if turn not in whole]
        self._note_undo(name, found, whole)

    def _note_undo(self, name, found, turns):
        thread = self.threads[name]
        thread.undos.append(Undo(found.before, found.after, turns, len(thread.turns)))
        thread.brought_back |= found.multiplied

    def _check_lines(self, lost, turns, question, only_edits):
        for line, paths in lost.items():
            if any(line in turn.edited or (line in turn.commanded and not only_edits) for turn in turns):
                continue
            if line in self.dropped and any(line in turn.copied for turn in turns) and not only_edits:
                continue
            writings = [each for turn in turns for each in turn.during.get(line, ()) if not only_edits]
            require(writings, "1. An undo lost a line that was not its own", f"{line} in {paths}")
            warned = any((paths | first) & question.may_be_work_of(author) for author, first in writings)
            require(warned, "1. An undo lost a line of which the question did not warn", f"{line} in {paths}")
            self.checks["lines lost with a warning"] += 1

    def _check_lists(self, found, answer):
        listed = answer.put_back | answer.removed
        require_none(listed - found.paths, "4. The answer lists files that did not change")
        unlisted = {path for path in found.paths - listed if not _holds_any(path, listed)}
        require_none(unlisted, "4. Files changed that the answer does not list")
        require_none(answer.put_back - found.after.keys(), "4. Files that were put back are not there")
        require_none(answer.removed & found.after.keys(), "4. Files that were removed are there")

    def asked(self, name, question):
        self.unchanged(name)
        self._check_unsaved(question.left_as_unsaved)

    def _check_unsaved(self, paths):
        clean = {path for path in paths if not self.editor.differs(self.disk.path(path))}
        require_none(clean, "4. Files are said to be unsaved, and the editor has them as the disk does")

    def _check_earlier_tree(self, found, turns, argument, only_edits, answer, links):
        """Where others have changed some files, this still holds for the rest."""
        if not turns:
            return
        shared = {path for turn in turns for path in turn.shared}
        for turn, following in zip(turns, [*(turn.start for turn in turns[1:]), found.before], strict=True):
            shared |= differing(turn.end, following)
        earlier = turns[0].start
        wrong = differing(earlier, found.after) - shared
        is_whole = not shared and not only_edits and argument.isdecimal()
        self.checks["undos with one author"] += is_whole
        if is_whole:
            require_none(answer.left_for_somebody - links.keys(), "3. Somebody is blamed, and there was nobody")
        else:
            wrong = _files(wrong, found) - {path for turn in turns for path in turn.moved}
        if only_edits:
            wrong -= {path for turn in turns for path in turn.by_command}
            edited = {path for turn in turns for path in turn.by_edit}
            require_none(_files(found.paths, found) - edited, "3. More than the edits was undone")
        if not argument.isdecimal():
            wrong = {path for path in wrong if path == argument or path.startswith(f"{argument}/")}
        named = answer.left | {other for path in answer.unlinked | answer.left for other in links.get(path, ())}
        unnamed = {path for path in wrong - named if not _holds_any(path, named)}
        require_none(unnamed, "3. Files are not as they were, and are not named")

    # Redo

    def redid(self, name, answer):
        thread = self.threads[name]
        if answer.blames_a_switch:
            self.refused(name, answer)
            return
        found = self.look(name)
        require_none(found.lost.keys() - thread.brought_back, "1. A redo lost lines that no undo had brought back")
        self._check_lists(found, answer)
        self._check_unsaved(answer.left_as_unsaved)
        if not thread.undos:
            return
        undo = thread.undos.pop()
        thread.standing += undo.turns
        thread.in_order &= undo.prompts == len(thread.turns)
        if found.before == undo.after:
            self.checks["exact redos"] += 1
            unsaved = answer.left_as_unsaved
            wrong = differing(undo.before, found.after) - (answer.left if unsaved else set())
            require_none({path for path in wrong if not _holds_any(path, unsaved)}, "2. A redo gave another tree")


def _files(paths, found):
    """Those that are not only folders."""
    trees = (found.before, found.after)
    return {path for path in paths if any(path in tree and tree[path].kind != "folder" for tree in trees)}


def _holds_any(folder, paths):
    return any(path.startswith(f"{folder}/") for path in paths)
