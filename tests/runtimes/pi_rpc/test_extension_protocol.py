"""The protocol between the adapter and our extension. `scripts/test` has tsc check the JavaScript against it."""

import json
import re
from typing import get_args

import attrs
import pytest

from acptree.runtimes.pi_rpc import messages, missing_patches
from scripts import extension_types

EXTENSION = extension_types.TARGET.parent


def test_the_javascript_has_the_types_that_python_has():
    advice = "Run `python scripts/extension_types.py`."
    assert extension_types.TARGET.read_text(encoding="utf-8") == extension_types.declarations(), advice


def test_every_report_has_an_event():
    assert set(messages.REPORTS.values()) == set(get_args(messages.Report))


def test_every_patch_is_one_that_the_extension_tries():
    tried = re.findall(r'(?:record|patchClass)\("(\w+)"', (EXTENSION / "patches.mjs").read_text())
    assert set(tried) == set(messages.Patch)


@pytest.mark.parametrize("patch", messages.Patch)
def test_every_missing_patch_can_be_explained(patch):
    assert missing_patches.explain(patch, "pi").startswith("acptree cannot reach ")


def test_a_question_is_read_with_its_own_names():
    sent = {"event": "approve", "key": "k", "id": "c", "name": "bash", "input": {"a": 1}, "from": {"cwd": "/p"}}
    wanted = messages.Approve("k", "c", "bash", {"a": 1}, session=messages.OtherSession("/p"))
    assert attrs.asdict(messages.read_question(json.dumps(sent))) == attrs.asdict(wanted)


@pytest.mark.parametrize("text", ["", "[]", '{"event": "unknown"}', '{"event": "write", "key": "k", "id": "c"}'])
def test_what_is_no_question_is_refused(text):
    with pytest.raises(ValueError):
        messages.read_question(text)


def test_an_answer_is_written_with_the_extensions_names():
    assert (
        json.loads(messages.write_answer(messages.Settings(system_prompt="Be brief.")))["systemPrompt"] == "Be brief."
    )
