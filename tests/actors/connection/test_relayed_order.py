"""What an editor sends through to another agent reaches it in the order in which it was sent."""

import re
import shlex

from tests.runtimes.acp.test_engine import PUPPET
from tests.support.lab import eventually

MESSAGES = 6
WRITES = 10  # Trio starts tasks in reverse about half of the time.


def test_messages_of_one_write_keep_their_order(lab):
    heard = lab.folder / "heard"
    editor = lab.editor("acp", "--", "sh", "-c", f"tee {shlex.quote(str(heard))} | {shlex.join(PUPPET[2:])}")

    def send_all():
        for number in range(MESSAGES):
            send = editor.notify if number % 3 == 1 else editor.request
            sent = send("_puppet/echo", number=number)
        return sent

    for _ in range(WRITES):
        editor.in_one_write(send_all).response()
    eventually(lambda: heard.read_text().count('"number"') == MESSAGES * WRITES, "the messages")
    assert re.findall(r'"number":(\d)', heard.read_text()) == list(map(str, range(MESSAGES))) * WRITES
