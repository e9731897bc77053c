"""The one way to bash's grammar."""

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

_BASH = Language(tree_sitter_bash.language())
# The grammar's scanner can crash on a character beyond ASCII. To the shell, each of those is an ordinary letter.
_AS_ASCII = bytes(range(128)) + b"x" * 128


def parse(source: bytes) -> Node:
    """Return the root of a script's syntax tree. Take a node's text from `text_of`."""
    return Parser(_BASH).parse(source.translate(_AS_ASCII)).root_node


def text_of(node: Node, source: bytes) -> str:
    return source[node.start_byte : node.end_byte].decode(errors="replace")
