"""What a seed stands for: an editor, who takes part, how the journal is set, and the moves."""

from random import Random

import attrs

from tests.project.model.editors import EDITORS
from tests.project.model.oracle import USER


@attrs.frozen
class Setup:
    editor: str
    authors: tuple
    two_adapters: bool  # Only then is one ever killed.
    watched: bool
    borrowed: bool
    moves: tuple  # the seed of each, so that some can be left out

    @classmethod
    def of(cls, seed, length):
        random = Random(seed)
        return cls(
            random.choice(("zed", *EDITORS)),
            random.choice((("a",), ("a", "a", USER), ("a", "b"), ("a", "b", USER), ("a", "b", USER))),
            random.random() < 0.6,
            random.random() < 0.25,
            random.random() < 0.25,
            tuple(random.getrandbits(32) for _ in range(length)),
        )
