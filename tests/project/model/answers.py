"""What a user reads in the question of an undo, and in the answer of an undo or a redo."""

import re

import attrs

PROMPT = re.compile(r"task [ab]\d+\.")
_LIST = re.compile(r"([^\n]*):\n\n(`{3,})\n(.*?)\n\2", re.DOTALL)

# The last of each are the words of 0.2.0.
_PROMPTS = ("The prompt", "The conversation goes back to before")
_OFFERED = ("The agent's edits", "Changed while", "Files to ")
_LEFT = (
    "Not undone",
    "Not redone",
    "These changed while no tool ran",
    "These get back",
    "These have since been moved",
    "These keep lines",
    "Left alone",
)


@attrs.frozen
class Text:
    text: str

    def under(self, *beginnings, saying=""):
        """The names in each list whose heading has one of these beginnings."""
        return {
            line.removesuffix(" (to be removed)").removesuffix("/")
            for heading, _, lines in _LIST.findall(self.text)
            if heading.startswith(beginnings) and saying in heading
            for line in lines.split("\n")
        }

    @property
    def prompts(self):
        lists = (lines for heading, _, lines in _LIST.findall(self.text) if heading.startswith(_PROMPTS))
        return PROMPT.findall("\n".join(lists))

    @property
    def offered(self):
        return self.under(*_OFFERED)

    def may_be_work_of(self, author):
        """The files of which the question says that they may have the work of the user, or of another thread."""
        return self.under("Changed while", saying="a save of yours" if author == "user" else "that thread's work")

    @property
    def put_back(self):
        return self.under("Files put back")

    @property
    def removed(self):
        return self.under("Files removed")

    @property
    def left(self):
        return self.under(*_LEFT)

    @property
    def left_for_somebody(self):
        return self.under(*_LEFT, saying="somebody has")

    @property
    def left_as_unsaved(self):
        return self.under(*_LEFT, saying="unsaved edits")

    @property
    def unlinked(self):
        return self.under("These had further hard links")

    @property
    def rescued(self):
        """The files in which a notice says that a saved text is kept."""
        return re.findall(r"The saved text is kept in (/\S+?(?:\.txt|\.env))", self.text)

    @property
    def blames_a_switch(self):
        return "Switch back" in self.text
