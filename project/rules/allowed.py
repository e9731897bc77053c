"""Whether allow rules cover all that a call does. Paths are looked up on the disk, so this blocks."""

import os
import re
from collections.abc import Sequence

from acptree.project.rules.globs import GlobRules, real_places, slashed
from acptree.project.rules.offers import is_mild, rule_to_offer
from acptree.project.rules.programs import is_bash
from acptree.project.rules.rule import Rule, Words
from acptree.project.rules.strict import plain_commands, without_moves_within
from acptree.protocol.calls import Call

NOT_SURE = "Your rules allow no such command, because acptree cannot be sure what it runs. Deny rules still hold."


class Allowed:
    def __init__(self, rules: Sequence[Rule], project: str, other_folders: Sequence[str] = ()) -> None:
        self.rules = rules
        self._project = os.path.realpath(project)
        self._roots = [self._project, *map(os.path.realpath, other_folders)]
        self._globs = GlobRules(rules, self._project, deny=False)
        self._whole_commands = {rule.words for rule in rules if rule.is_exact}
        self._beginnings = {rule.words for rule in rules if rule.kind == "run" and not rule.is_exact}
        self._lengths = sorted({len(words) for words in self._beginnings})

    def covers(self, call: Call) -> bool:
        return self._globs.tools.matches(call.name) or self.lacking(call) == []

    def why_unused(self, call: Call) -> str | None:
        """Return a notice for the user if there are rules for commands, and none can count in this call's shell."""
        if call.command is None or not (self._whole_commands or self._beginnings):
            return None
        if is_bash(call.shell):
            return NOT_SURE if call.vague else None
        return (
            f"Your rules allow no command here, because the agent's shell is {call.shell}, and acptree can only be "
            "sure of what a line does in bash. Deny rules still hold. To be asked less, set the agent's shell to bash."
        )

    def lacking(self, call: Call) -> list[Rule] | None:
        """Return the narrow rules that would cover the rest of a call, or None if no such rules can."""
        if call.command is not None:
            return self._lacking_for_command(call.command, call)
        paths = call.writes or call.reads
        if not paths:
            if call.vague or not re.fullmatch(r"[\w.:-]+", call.name):
                return None
            return [Rule("tool", call.name)]
        kind = "edit" if call.writes else "read"
        globs = self._globs.edits if call.writes else self._globs.reads
        real = sorted({place for path in paths for place in real_places(path)})
        outside = [path for path in real if not globs.matches(path)]
        if call.vague or any(re.search(r"[*?]|\s\Z", path) for path in outside):
            return None
        inside = slashed(os.path.join(self._project, ""))
        return [Rule(kind, f"./{path.removeprefix(inside)}" if path.startswith(inside) else path) for path in outside]

    def _lacking_for_command(self, line: str, call: Call) -> list[Rule] | None:
        commands = plain_commands(line) if is_bash(call.shell) and not call.vague else None
        if not commands:
            return None
        folder = call.folder or self._project
        rest, entered = without_moves_within(commands, folder, self._roots)
        elsewhere = set(map(os.path.realpath, entered)) - {os.path.realpath(folder)}
        # A `cd` needs no rule on the way to another command, unless it turns that command's rule to other files.
        if not rest or any(self._means_other_files(words, folder, elsewhere) for words in rest):
            rest = [each.words for each in commands]
        # To begin in another folder is as good as a `cd`.
        begun_in = os.path.realpath(folder)
        if any(self._means_other_files(words, folder, {begun_in} - {self._project}) for words in rest):
            rest = [("cd", slashed(begun_in).removeprefix(slashed(os.path.join(self._project, "")))), *rest]
        offers = [rule_to_offer(words, folder) for words in rest if not self._allowed_part(words)]
        if None in offers:
            return None
        return list(dict.fromkeys(filter(None, offers)))

    def _allowed_part(self, words: Words) -> Words | None:
        """Return the words of the widest rule that covers a command."""
        beginnings = (words[:length] for length in self._lengths if words[:length] in self._beginnings)
        return next(beginnings, words if words in self._whole_commands else None)

    def _means_other_files(self, words: Words, folder: str, elsewhere: set[str]) -> bool:
        """Return whether a command's rule, such as `run:rm -rf build`, names a file in one of the other folders."""
        if not elsewhere:
            return False
        offer = rule_to_offer(words, folder)
        program, *arguments = self._allowed_part(words) or (offer.words if offer else words)
        paths = [program] if "/" in program else []
        # The rule of a mild command has only subcommands, such as the `build` of `npm run build`.
        if not is_mild((program, *arguments), folder):
            paths += arguments
        relative = [path for path in paths if not os.path.isabs(path)]
        has_wildcard = any(re.search(r"[*?\[]", path) for path in relative)
        return has_wildcard or any(os.path.lexists(os.path.join(each, path)) for each in elsewhere for path in relative)
