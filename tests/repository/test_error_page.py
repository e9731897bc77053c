"""The page of errors has every `errorType` that the source can raise, and no other."""

import ast
import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
LAYERS = ("cli", "actors", "runtimes", "protocol")


def calls(nodes, *names):
    """The calls of functions and methods with these names."""
    found = (node for node in nodes if isinstance(node, ast.Call) and node.args)
    return [call for call in found if getattr(call.func, "id", getattr(call.func, "attr", "")) in names]


def assigned(nodes, name):
    for node in nodes:
        match node:
            case ast.Assign([ast.Tuple(targets)], ast.Tuple(values)):
                pairs = zip(targets, values, strict=False)
            case ast.Assign([target], value):
                pairs = [(target, value)]
            case _:
                continue
        yield from (value for target, value in pairs if getattr(target, "id", "") == name)


def kinds(node, module, everything):
    """What an expression can be. Of a kind that begins with a program's name, only the ending is given."""
    match node:
        case ast.Constant(str(kind)) | ast.JoinedStr([ast.FormattedValue(), ast.Constant(kind)]):
            return {kind}
        case ast.IfExp(_, one, other):
            values = [one, other]
        case ast.Name("kind") | ast.Attribute(_, "kind"):
            # Where nothing is assigned, it passes on a kind that is counted where it is given.
            values = assigned(module, "kind")
        case ast.Name(name) if name.isupper():
            values = assigned(everything, name)
        case _:
            raise AssertionError(f"This test cannot tell which errorType {ast.unparse(node)} is.")
    return {kind for value in values for kind in kinds(value, module, everything)}


def kinds_in_the_source():
    paths = [path for layer in LAYERS for path in (ROOT / layer).rglob("*.py")]
    modules = [list(ast.walk(ast.parse(path.read_text(encoding="utf-8")))) for path in paths]
    everything = [node for module in modules for node in module]
    classes = [each for each in everything if isinstance(each, ast.ClassDef)]
    failures = [each for each in classes if "Failure" in map(ast.unparse, each.bases)]
    fixed = {each.name: calls(ast.walk(each), "__init__") for each in failures}
    found = {call.args[0].value for each in fixed.values() for call in each}
    for module in modules:
        made = calls(module, "Failure", *(name for name in fixed if not fixed[name]))
        # A turn tracker's `fail` takes a kind and a message. Every other one takes an error.
        made += [
            call for call in calls(module, "fail") if len(call.args) == 2 and isinstance(call.args[0], ast.Constant)
        ]
        found |= {kind for call in made for kind in kinds(call.args[0], module, everything)}

    names = [call.args[0] for call in calls(everything, "Package", "exit_failure")]
    programs = {name.value for name in names if isinstance(name, ast.Constant)}
    # Each ACP agent goes by "agent".
    starts = {program for program in programs if not program.endswith("-acp") and program != "opencode"}
    return {start + kind for kind in found for start in (starts if kind in ("Spawn", "Exited") else [""])}


def test_the_page_has_the_error_types_of_the_source_and_no_others():
    page = (ROOT / "docs/reference/errors.md").read_text(encoding="utf-8")
    explained = re.findall(r"^\| (`(?!errorType).*?) \| \S.* \| \S.* \|$", page, re.MULTILINE)
    assert set(re.findall(r"`(.+?)`", " ".join(explained))) == kinds_in_the_source()
