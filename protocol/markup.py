"""Messages that an extension has wrapped in tags for the model, and draws in its own way in a terminal."""

import re
from html.parser import HTMLParser

_WRAPPED = re.compile(r"\s*<([A-Za-z][\w:-]*)[\s>].*</\1>\s*|\s*<[A-Za-z][\w:-]*\s[^<]*/>\s*", re.DOTALL)


def without_markup(text: str) -> str:
    """Turn a wrapped message into Markdown: a heading for the outer tag, and a line for each inner tag.

    A tag's attributes follow its name. Other text is left as it is.
    """
    if not _WRAPPED.fullmatch(text):
        return text
    reader = _Reader({name.lower() for name in re.findall(r"</([\w:-]+)>", text)})
    reader.feed(text.strip())
    reader.close()
    return re.sub(r"\n\s*\n(?=- )", "\n", "".join(reader.pieces)).strip()


class _Reader(HTMLParser):
    def __init__(self, closed: set[str]) -> None:
        super().__init__()
        self.pieces: list[str] = []
        self._closed = closed
        self._depth = 0

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag in self._closed:
            self._begin(tag, attrs)
            self._depth += 1
        else:
            self.pieces.append(f"`{self.get_starttag_text()}`")  # It is part of the text, as in `List<int>`.

    def handle_startendtag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self._begin(tag, attrs)

    def _begin(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        facts = ", ".join(f"{_spoken(name)}: {value}" for name, value in attrs if value)
        label = _spoken(tag).capitalize()
        if facts:
            facts = f" ({facts})"
        self.pieces.append(f"\n- {label}{facts}: " if self._depth else f"\n\n**{label}**{facts}\n\n")

    def handle_endtag(self, tag: str) -> None:
        self._depth = max(0, self._depth - 1)

    def handle_data(self, data: str) -> None:
        self.pieces.append(data.strip("\n") if data.strip() else "")


def _spoken(name: str) -> str:
    return re.sub("[_-]", " ", name)
