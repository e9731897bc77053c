"""The JSON schemas that the npm SDK publishes, read where it is installed, beside those that the suite derives."""

import hashlib
import json
import re

from acptree.conformance.schema.definitions import definitions
from tests.support.lab import CACHE

SDK = CACHE / "clients/node_modules/@agentclientprotocol/sdk/schema"
KINDS = {"Request": "request", "Response": "result", "Notification": "notification"}


def forms(schema, defs):
    """Each alternative of a schema, with its references followed and its `allOf` merged."""
    if not isinstance(schema, dict):
        return [{}]
    found = [{key: value for key, value in schema.items() if key not in ("$ref", "allOf", "anyOf", "oneOf")}]
    parts = [forms(each, defs) for each in schema.get("allOf", ())]
    if "$ref" in schema:
        parts.append(forms(defs[schema["$ref"].rpartition("/")[2]], defs))
    choices = schema.get("anyOf") or schema.get("oneOf")
    if choices:
        parts.append([form for choice in choices for form in forms(choice, defs)])
    for part in parts:
        found = [
            {**one, **other, "properties": one.get("properties", {}) | other.get("properties", {})}
            for one in found
            for other in part
        ]
    return found


def nulls(schema, defs, path):
    """Each place below `path`, and whether null is allowed there. A variant is named by its tags."""
    found = {}
    for form in forms(schema, defs):
        kinds = form.get("type", [] if form.keys() & {"const", "enum"} else "null")
        found[path] = found.get(path, False) or "null" in ([kinds] if isinstance(kinds, str) else kinds)
        fields = form.get("properties", {})
        tags = "".join(sorted(f"<{field['const']}>" for field in fields.values() if "const" in field))
        below = [(f"{path}{tags}.{name}", field) for name, field in fields.items()]
        for place, field in (*below, *([(f"{path}[]", form["items"])] if "items" in form else ())):
            if place.count(".") < 9:
                for each, allowed in nulls(field, defs, place).items():
                    found[each] = found.get(each, False) or allowed
    return found


def both(version):
    """For each place in an agent's messages that both know: whether ours allows null there, and whether theirs does."""
    defs = json.loads((SDK / f"v{version}/schema.unstable.json").read_bytes())["$defs"]
    for name, theirs in defs.items():
        for ending, kind in KINDS.items():
            key = f"agent {kind} {theirs.get('x-method')}"
            sent_by_agent = theirs.get("x-side") == ("agent" if kind == "result" else "client")
            if name.endswith(ending) and sent_by_agent and key in definitions(version):
                ours = nulls(definitions(version)[key], {}, key)
                published = nulls(theirs, defs, key)
                yield from ((place, ours[place], published[place]) for place in ours.keys() & published.keys())


NORMATIVE = re.compile(r"\b(MUST|SHOULD|SHALL|REQUIRED|RECOMMENDED)\b")


def descriptions(schema, place):
    """Each description below `place`. A field is named after a dot, and a variant by its tag after a slash."""
    if isinstance(schema, list):
        yield from (found for each in schema for found in descriptions(each, place))
    elif isinstance(schema, dict):
        for key, value in schema.items():
            if key == "description" and isinstance(value, str):
                yield place, value
            elif key in ("properties", "$defs"):
                for name, field in value.items():
                    yield from descriptions(field, f"{place}.{name}".lstrip("."))
            elif key in ("anyOf", "oneOf"):
                for variant in value:
                    fields = (variant, *variant.get("properties", {}).values())
                    tags = (field.get("const") for field in fields if isinstance(field, dict))
                    tag = next(filter(None, tags), variant.get("title"))
                    yield from descriptions(variant, f"{place}/{tag}".lstrip("/") if tag else place)
            else:
                yield from descriptions(value, place)


def normative(version):
    """Each normative sentence of the stable schema, with the ledger's names for the places where it stands."""
    found = {}
    for place, text in descriptions(json.loads((SDK / f"v{version}/schema.json").read_bytes()), ""):
        for paragraph in re.split(r"\n\s*\n|\n(?=\s*[-*] )", text):
            for sentence in filter(NORMATIVE.search, re.split(r"(?<=[.!?]) (?=[A-Z`\[])", " ".join(paragraph.split()))):
                digest = hashlib.sha256(sentence.encode()).hexdigest()[:6]
                found.setdefault(sentence, []).append(f"v{version}/schema#{place}@{digest}")
    return found
