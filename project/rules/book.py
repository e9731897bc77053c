"""The rules that hold in one project: those of the command line, and those that are stored. All of it blocks."""

import re
from argparse import ArgumentTypeError
from collections.abc import Sequence

from acptree.project.rules.allowed import Allowed
from acptree.project.rules.denied import Denied
from acptree.project.rules.rule import Rule, rule
from acptree.project.rules.stored import StoredRules
from acptree.protocol.jsonrpc.errors import Failure, invalid_params
from acptree.protocol.text import fenced

ADDING = "Type `/rules add allow RULE` or `/rules add deny RULE`, as in `/rules add deny run:git push`."
USAGE = f"Type `/rules` to list the rules, or `/rules remove` with a rule, its number or `all`. {ADDING}"


class RuleBook:
    def __init__(
        self, allow: tuple[Rule, ...], deny: tuple[Rule, ...], project: str, other_folders: Sequence[str] = ()
    ) -> None:
        self._allow = allow
        self._deny = deny
        self._project = project
        self._other_folders = other_folders
        self._stored_allow = StoredRules(project, "allow")
        self._stored_deny = StoredRules(project, "deny")
        self._allowed: tuple[object, Allowed] | None = None
        self._denied: tuple[object, Denied] | None = None

    @property
    def allowed(self) -> Allowed:
        """The allow rules as they are now."""
        stamp = self._stored_allow.stamp()
        if not self._allowed or self._allowed[0] != stamp:
            try:
                stored, _ = self._stored_allow.read()
            except OSError:
                # The user is asked instead, and the next call reads them again.
                return Allowed(self._allow, self._project, self._other_folders)
            self._allowed = stamp, Allowed((*self._allow, *stored), self._project, self._other_folders)
        return self._allowed[1]

    @property
    def denied(self) -> Denied:
        """The deny rules as they are now. Raises a Failure if some of them cannot be read."""
        stamp = self._stored_deny.stamp()
        if not self._denied or self._denied[0] != stamp:
            self._denied = stamp, Denied((*self._deny, *self._stored_denials()), self._project)
        return self._denied[1]

    def _stored_denials(self) -> list[Rule]:
        try:
            rules, is_whole = self._stored_deny.read()
        except OSError as error:
            raise Failure("unguardable", f"This project's deny rules cannot be read: {error}") from None
        if not is_whole:
            raise Failure(
                "unguardable",
                f"This project's deny rules cannot be read from {self._stored_deny.file}. "
                "Mend that file, or delete it and add them again with `/rules add deny`.",
            )
        return rules

    def allow(self, rules: list[Rule]) -> None:
        self._stored_allow.change(lambda stored: stored + rules)

    def command(self, argument: str) -> str:
        """Carry out `/rules`, and return its answer."""
        try:
            match argument.strip().split(maxsplit=1):
                case []:
                    return self._listing()
                case ["add", *what]:
                    return self._add("".join(what))
                case ["remove", which]:
                    return self._remove(which)
        except OSError as error:
            raise invalid_params(f"The rules could not be read or stored: {error}") from None
        raise invalid_params(USAGE)

    def _add(self, argument: str) -> str:
        match argument.split(maxsplit=1):
            case ["allow", text]:
                added = _typed_rule(text)
                self.allow([added])
                title = "Always allowed in this project, unless a deny rule or plan mode refuses it"
            case ["deny", text]:
                added = _typed_rule(text)
                self._stored_denials()  # A file that cannot be read is not written over.
                self._stored_deny.change(lambda stored: [*stored, added])
                title = "Always denied in this project, and in its other open threads from their next prompt"
            case _:
                raise invalid_params(ADDING)
        if added.kind == "host":
            title += ". A rule for a host holds only in a thread with `--sandbox`"
        return f"{title}:\n\n" + fenced(str(added))

    def _numbered(self) -> list[tuple[int, StoredRules, Rule]]:
        allow, _ = self._stored_allow.read()
        rules = [(self._stored_allow, each) for each in allow]
        rules += [(self._stored_deny, each) for each in self._stored_denials()]
        return [(number, store, each) for number, (store, each) in enumerate(rules, 1)]

    def _remove(self, which: str) -> str:
        gone = [(store, each) for number, store, each in self._numbered() if which in (str(number), str(each), "all")]
        if not gone:
            raise invalid_params(f"This project has no stored rule {which!r:.200}. /rules lists them.")
        self._stored_allow.change(lambda now: [each for each in now if (self._stored_allow, each) not in gone])
        self._stored_deny.change(lambda now: [each for each in now if (self._stored_deny, each) not in gone])
        rows = [f"{'deny' if store is self._stored_deny else 'allow'} {each}" for store, each in gone]
        return "Removed:\n\n" + fenced("\n".join(rows))

    def _listing(self) -> str:
        numbered = self._numbered()

        def rows_of(wanted: StoredRules) -> list[str]:
            return [f"{number}. {each}" for number, store, each in numbered if store is wanted]

        sections = {
            "Always allowed in this project": rows_of(self._stored_allow),
            "Always denied in this project": rows_of(self._stored_deny),
            "Allowed by `--allow` or your settings": list(map(str, self._allow)),
            "Denied by `--deny` or your settings": list(map(str, self._deny)),
        }
        shown = [f"{title}:\n\n" + fenced("\n".join(rows)) for title, rows in sections.items() if rows]
        if not shown:
            return f"There are no rules. {ADDING}"
        if numbered:
            shown.append("`/rules remove NUMBER` removes a numbered rule.")
        return "\n\n".join(shown)


def _typed_rule(text: str) -> Rule:
    if "\n" in text:
        raise invalid_params("No rule was added. Give one rule at a time, on one line.")
    # On a command line, the same rule needs quotes.
    quoted = re.fullmatch(r"""(["'`])(.*)\1""", text)
    try:
        return rule(quoted[2] if quoted else text)
    except ArgumentTypeError as error:
        raise invalid_params(f"No rule was added: {error}.") from None
