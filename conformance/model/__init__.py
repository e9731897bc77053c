"""A scripted model: a loopback server that answers an agent's model calls exactly as a script says.

script = ByPrompt({"list files": [[Call("bash", {"command": "ls"})], "Two files."]})
with ScriptedModel(script) as model:
    ...  # point the agent at model.url, then look at model.requests
"""

from acptree.conformance.model.requests import Message, Request
from acptree.conformance.model.scripts import ByPrompt, Reply, Script
from acptree.conformance.model.server import ScriptedModel
from acptree.conformance.model.steps import Call, Drop, Fail, Finish, Pause, Step, Text, Thought

__all__ = [
    "ByPrompt",
    "Call",
    "Drop",
    "Fail",
    "Finish",
    "Message",
    "Pause",
    "Reply",
    "Request",
    "Script",
    "ScriptedModel",
    "Step",
    "Text",
    "Thought",
]
