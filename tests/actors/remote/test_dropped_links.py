"""A dropped link does not stop the work, and loses and doubles nothing."""

import random
import threading
from contextlib import closing

import pytest

from acptree.conformance.model import Call, Pause, Text
from tests.support.lab import alive, assert_gone, eventually
from tests.support.links import ENV, Proxy, allow, plain_editor

pytestmark = pytest.mark.full


@pytest.mark.timeout(300)
@pytest.mark.parametrize("cuts", [30, 200])
def test_the_link_is_cut_at_seeded_points_of_a_turn(lab, cuts):
    server = lab.serve("pi", "--permission=ask", "--no-spare", env=ENV)
    words = [f"wörd{number} " for number in range(12)]
    stream = [step for word in words for step in (Text(word), Pause(0.002))]
    dice = random.Random(7)
    with closing(Proxy(server.url)) as proxy:
        editor = lab.editor("connect", proxy.url, env=ENV)
        editor.answer = allow

        def turn(thread, name):
            lab.script[name] = [[*stream[:12], Call("bash", {"command": f"echo '{name}' | tee -a log"})], stream[12:]]
            asked = len(editor.questions)
            done = thread.say(name)
            assert done.stop == "end_turn"
            assert done.text == "".join(words)
            assert [tool["output"] for tool in done.updates.tools] == [f"{name}\n"]
            assert lab.times_asked(name) == 1
            assert len(editor.questions) - asked == 1

        thread = editor.new()
        turn(thread, "[warm up]")
        before = dict(proxy.passed)
        turn(thread, "[measure]")
        size = {direction: proxy.passed[direction] - before[direction] for direction in before}
        names = []
        while proxy.cuts < cuts:
            names.append(f"[turn {len(names)}]")
            direction = dice.choice(["up", "down", "down"])
            proxy.budget = {direction: dice.randrange(size[direction])}
            turn(thread, names[-1])
            if len(names) % 50 == 0:
                proxy.budget = {}
                thread.close()
                thread = editor.new()
        proxy.budget = {}
        editor.close()
    assert (lab.project / "log").read_text().splitlines()[2:] == names


def test_work_goes_on_while_the_link_is_down_and_ends_with_the_grace_time(lab):
    server = lab.serve("pi", "--grace=4", "--no-spare", env=ENV)
    command = "until [ -e go ]; do sleep 0.05; done; seq 900000; nohup sleep 600 >/dev/null 2>&1 & echo $! > job.pid"
    lab.script["work"] = [[Call("bash", {"command": command})], "done"]
    lab.script["stall"] = [[Text("working"), Pause()]]
    with closing(Proxy(server.url)) as proxy:
        editor = lab.editor("connect", proxy.url, env=ENV)
        thread = editor.new()
        turn = thread.start("work")
        thread.wait(lambda updates: updates.tools)
        proxy.down = True
        (lab.project / "go").touch()
        eventually(lambda: len(lab.model.requests) == 2, "the turn to go on without its editor")
        proxy.down = False
        assert turn.end().updates.tools[0]["output"] == "".join(f"{number}\n" for number in range(1, 900_001))

        job = lab.process_in("job.pid")
        turn = thread.start("stall")
        thread.wait(lambda updates: "working" in updates.text)
        proxy.down = True
        assert_gone([job], seconds=4 + 5)
        eventually(lambda: lab.model.requests[-1].hung_up.is_set(), "the turn to be stopped")
        proxy.down = False
        assert "no longer has this connection" in turn.end().error.message
        assert editor.wire.process.wait(10) == 1


def test_any_client_takes_a_running_thread_up_and_is_asked_its_open_question(lab, version):
    server = lab.serve("pi", "--permission=ask", "--no-spare", env=ENV)
    go_on = threading.Event()
    lab.script["work"] = [[Text("one "), Pause(until=go_on), Text("two"), Call("bash", {"command": "echo hi"})], "end"]
    first = plain_editor(lab, server, version)
    thread = first.new()
    thread.say("before")
    thread.start("work")
    thread.wait(lambda updates: "one" in updates.text)
    first.close()
    go_on.set()

    second = plain_editor(lab, server, version)
    taken = second.load(thread.id)
    asked = second.question()

    third = plain_editor(lab, server, version)
    third.answer = allow
    last = third.load(thread.id)
    last.wait(lambda updates: updates.text.endswith("end"))
    assert [text for *_, text in last.updates().messages()] == ["before", "ok", "work", "one two", "end"]
    assert [tool["output"] for tool in last.updates().tools] == ["hi\n"]
    taken.wait(lambda updates: "another editor" in "".join(updates.notices), "the notice of the takeover")
    withdrawal = {"jsonrpc": "2.0", "method": "$/cancel_request", "params": {"requestId": asked["id"]}}
    second.wait(lambda: withdrawal in second.messages, "the withdrawal")
    taken.wait(lambda updates: updates.text.endswith("end"), "the displaced editor to see the rest")
    assert lab.times_asked("work") == 1


def test_only_the_controller_can_stop_a_thread_and_a_visitor_does_not_become_it(lab):
    server = lab.serve("pi", "--no-spare", env=ENV)
    go_on = threading.Event()
    lab.script["work"] = [[Text("one "), Pause(until=go_on), Text("two")]]
    first, second, visitor = (lab.editor("connect", server.url, env=ENV) for _ in range(3))
    displaced = first.new()
    displaced.say("before")
    controlled = second.load(displaced.id)
    turn = controlled.start("work")
    displaced.wait(lambda updates: "one" in updates.text)
    assert displaced.updates().said("user_message") == ["work"]

    displaced.cancel()
    assert "in another editor" in displaced.request("session/delete").refusal().message
    visitor.request("session/set_title", sessionId=displaced.id, title="Renamed").result()
    visitor.close()
    displaced.close()
    go_on.set()
    assert turn.end().stop == "end_turn"
    assert turn.text == "one two"
    assert turn.updates.of("session_info_update")[-1]["title"] == "Renamed"


def test_a_thread_goes_back_to_the_editor_before_when_its_controller_leaves(lab):
    server = lab.serve("pi", "--no-spare", env=ENV)
    lab.script["work"] = [[Text("one "), Pause()]]
    first, second = (lab.editor("connect", server.url, env=ENV) for _ in range(2))
    thread = first.new()
    turn = thread.start("work")
    thread.wait(lambda updates: updates.text)
    second.load(thread.id)
    second.close()
    first.threads()
    assert not turn.call.answered
    thread.cancel()
    assert turn.end().stop == "cancelled"


def test_closing_a_thread_that_another_client_took_over_leaves_its_work_alone(lab):
    server = lab.serve("pi", "--no-spare", env=ENV)
    go_on = threading.Event()
    lab.script["work"] = [[Text("one "), Pause(until=go_on), Text("two")]]
    first = plain_editor(lab, server)
    second = plain_editor(lab, server)
    lost = first.new()
    lost.say("before")
    taken = second.load(lost.id)
    turn = taken.start("work")
    taken.wait(lambda updates: "one" in updates.text)
    lost.close()
    go_on.set()
    assert turn.end().text == "one two"


def test_a_plain_clients_threads_are_swept_after_the_grace_time_and_connects_when_it_says_goodbye(lab):
    server = lab.serve("pi", "--grace=2", "--no-spare", env=ENV)
    plain = plain_editor(lab, server)
    joined = lab.editor("connect", server.url, env=ENV)
    plain.new()
    [first] = lab.engines(plain)
    joined.new()
    [second] = set(lab.engines(plain)) - {first}
    joined.close()
    assert joined.wire.process.returncode == 0
    assert not alive(second)
    plain.close()
    assert_gone([first], seconds=2 + 5)


def test_a_client_whose_load_is_refused_does_not_take_the_thread_with_it(lab):
    server = lab.serve("pi", "--no-spare", env=ENV)
    go_on = threading.Event()
    lab.script["work"] = [[Text("one "), Pause(until=go_on), Text("two")]]
    thread = plain_editor(lab, server).new()
    turn = thread.start("work")
    thread.wait(lambda updates: "one" in updates.text)
    other = lab.editor("connect", server.url, env=ENV)
    assert "belongs to" in other.start_load(thread.id, cwd=str(lab.home)).refusal().message
    other.close()
    go_on.set()
    assert turn.end().stop == "end_turn"
    assert thread.updates().text == "one two"
