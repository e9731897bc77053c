"""Real pi: the runs of the model that an extension adds to a turn are waited for, bounded and judged."""

import pytest

from acptree.conformance.model import Call, Fail, Pause, Text
from tests.cli.test_run_unattended import run
from tests.support.lab import eventually

pytestmark = pytest.mark.full

# What the extensions of these tests need.
TOOLS = 'const nap = (ms) => new Promise((done) => setTimeout(done, ms)), fs = process.getBuiltinModule("fs");\n'
REFUSED = [[Fail(400, "the provider says no")]]
STALL = [[Text("working"), Pause()]]
FOR_EVER = 'pi.on("agent_settled", () => { pi.sendUserMessage("again"); });'
TWO_STEPS = """pi.registerCommand("both", { handler: async (_, ctx) => {
    for (const step of ["step one", "step two"]) {
        pi.sendUserMessage(step);
        await new Promise((done) => setTimeout(done, 300));
        await ctx.waitForIdle();
    } } });"""
SHUTS_DOWN = 'pi.on("agent_end", (_, ctx) => { ctx.shutdown(); });'
SLOW_HOOK = 'pi.on("{}", () => new Promise((done) => setTimeout(done, 300)));'


def then(*prompts):
    """An extension that sends the next of these prompts whenever a run has settled."""
    return f"""const left = {list(prompts)};
        pi.on("agent_settled", () => {{ if (left.length) pi.sendUserMessage(left.shift()); }});"""


@pytest.mark.parametrize(
    ("extension", "prompt"),
    [(then("step two"), "hello"), (then("step two", "step three"), "hello"), (TWO_STEPS, "/both")],
    ids=["last step", "middle step", "command"],
)
def test_a_run_fails_if_a_later_step_does(lab, extension, prompt):
    lab.script["step two"] = REFUSED
    lab.extension(extension)
    done = run(lab, "pi", prompt)
    assert done.returncode == 1
    assert "the provider says no" in done.stderr


def test_an_editors_turn_fails_if_a_later_step_does(lab, version):
    lab.script["step two"] = REFUSED
    lab.extension(then("step two"))
    editor = lab.editor("pi", version=version)
    editor.new().say("hello")
    assert "the provider says no" in str(editor.messages)


@pytest.mark.parametrize("slow", [None, "before_agent_start", "agent_settled", "input"])
def test_a_run_waits_for_all_steps(lab, slow):
    lab.script["again"] = [[Call("bash", {"command": "echo done >> steps"})], "ok"]
    lab.extension(then(*["again"] * 5) + (SLOW_HOOK.format(slow) if slow else ""))
    assert run(lab, "pi", "hello").returncode == 0
    assert (lab.project / "steps").read_text() == "done\n" * 5


@pytest.mark.parametrize("step", [STALL, ["ok"]], ids=["slow steps", "quick steps"])
def test_max_time_ends_a_run_whose_steps_never_end(lab, step):
    lab.script["again"] = step
    lab.extension(FOR_EVER)
    assert run(lab, "pi", "hello", "--max-time=4").returncode == 3


def test_a_cancel_also_stops_the_step_that_follows(lab):
    lab.teach({"hello": STALL, "again": STALL})
    lab.extension(then("again"))
    thread = lab.editor("pi", "--no-spare").new()
    thread.start("hello")
    eventually(lambda: lab.model.requests, "the model")
    thread.cancel()
    assert thread.say("next").stop == "end_turn"


@pytest.mark.parametrize(
    "handler",
    [
        'await pi.exec("sleep", ["1"]); pi.sendUserMessage("step two"); await nap(200); await ctx.waitForIdle();',
        'await ctx.newSession({ withSession: (next) => next.sendUserMessage("step two") });',
    ],
    ids=["checks", "handoff"],
)
def test_a_run_waits_for_a_step_that_is_a_command(lab, handler):
    lab.extension(
        TOOLS
        + f"""pi.registerCommand("next", {{ handler: async (_, ctx) => {{ {handler} }} }});
        pi.on("agent_settled", () => {{
            if (fs.existsSync("once")) return;
            fs.writeFileSync("once", "");
            pi.sendUserMessage("/next", {{ expandPromptTemplates: true }}); }});"""
    )
    run(lab, "pi", "hello")
    assert lab.times_asked("step two") == 1


def test_a_step_of_the_first_prompt_is_waited_for_behind_a_slow_input_hook(lab):
    lab.extension(
        TOOLS
        + """pi.on("input", async () => { await nap(300); });
        pi.registerCommand("go", { handler: async () => { pi.sendUserMessage("step two"); } });"""
    )
    run(lab, "pi", "/go")
    assert lab.times_asked("step two") == 1


def test_a_turn_does_not_wait_for_a_command_that_an_extension_began_before_it(lab):
    lab.extension(
        """pi.registerCommand("watch", { handler: () => new Promise(() => {}) });
        pi.on("session_start", () => { pi.sendUserMessage("/watch", { expandPromptTemplates: true }); });"""
    )
    assert run(lab, "pi", "hello", "--max-time=20").returncode == 0


def test_a_run_succeeds_if_an_extension_shuts_pi_down_after_the_answer(lab):
    lab.extension(SHUTS_DOWN)
    assert run(lab, "pi", "hello").returncode == 0


def test_a_shutdown_does_not_hide_why_the_answer_failed(lab):
    lab.script["hello"] = REFUSED
    lab.extension(SHUTS_DOWN)
    assert "the provider says no" in run(lab, "pi", "hello").stderr


def test_the_sender_is_told_of_a_failed_step_by_its_answer_alone(lab):
    lab.script["again"] = REFUSED
    lab.extension(then("again"))
    assert run(lab, "pi", "hello").stderr.count("the provider says no") == 1
