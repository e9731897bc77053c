"""Threads and a user work in one repository, in real Neovim with each plugin as `setup` configures it.

The editor and its plugins are found as in `tests/cli/test_setup_in_editors.py`.
"""

import json
import subprocess
import uuid

import pytest

from tests.cli.test_setup_in_editors import plugins, present, printed
from tests.support.lab import CACHE, eventually
from tests.support.projects import bash, edit, repository, write

pytestmark = [pytest.mark.full, pytest.mark.timeout(300)]

# Each line of input names a function of `user` and its arguments, and is answered with a line.
USER = """
user = {}
local function buffer(name) return vim.fn.bufnr(vim.fn.fnamemodify(name, ":p")) end
function user.open(name)
  local number = vim.fn.bufadd(name)
  vim.fn.bufload(number)
  vim.bo[number].buflisted = true
end
function user.type(name, line, text) vim.api.nvim_buf_set_lines(buffer(name), line - 1, line, true, { text }) end
function user.run(name, command) vim.api.nvim_buf_call(buffer(name), function() vim.cmd(command) end) end
function user.lines(name) return vim.api.nvim_buf_get_lines(buffer(name), 0, -1, true) end
function shown(number) return table.concat(vim.api.nvim_buf_get_lines(number, 0, -1, true), "\\n") end

local channel
channel = vim.fn.stdioopen({ on_stdin = function(_, lines)
  if lines[1] == "" then return vim.cmd("qall!") end
  local call = vim.json.decode(lines[1])
  local ok, result = xpcall(user[call[1]], debug.traceback, unpack(call, 2))
  vim.fn.chansend(channel, vim.json.encode({ ok = ok, result = result }) .. "\\n")
end })
"""

CODECOMPANION = """
require("codecompanion").setup({ BLOCK })
local chats, states = {}, {}
for event, state in pairs({ ChatDone = "idle", ToolApprovalRequested = "asking" }) do
  local function note(fired) states[fired.data.bufnr] = state end
  vim.api.nvim_create_autocmd("User", { pattern = "CodeCompanion" .. event, callback = note })
end
function user.new_thread()
  table.insert(chats, require("codecompanion").chat({ params = { adapter = "pi" } }))
  return #chats
end
function user.is_ready(thread) return (chats[thread].acp_connection or {}).session_id ~= nil end
function user.say(thread, text)
  local chat = chats[thread]
  states[chat.bufnr] = "working"
  vim.api.nvim_buf_set_lines(chat.bufnr, -1, -1, true, { text })
  chat:submit()
end
function user.state(thread) return states[chats[thread].bufnr] end
function user.transcript(thread) return shown(chats[thread].bufnr) end
function user.answer(thread, kind)
  local keys = require("codecompanion.interactions.chat.tools.labels").keymaps()
  local key = ({ allow_once = keys.accept, allow_always = keys.always_accept, reject_once = keys.reject })[kind]
  states[chats[thread].bufnr] = "working"
  vim.api.nvim_buf_call(chats[thread].bufnr, function() vim.cmd.normal(key) end)
end
"""

# A tab has one sidebar. The compiled library that is missing here writes prompts only for avante's own agent.
AVANTE = """
package.loaded.avante_templates = { initialize = function() end, render = function() return "" end }
local avante, helpers = require("avante"), require("avante.llm_tools.helpers")
avante.setup({ provider = "pi", BLOCK })
local tabs = {}
local function sidebar(thread)
  vim.api.nvim_set_current_tabpage(tabs[thread])
  return avante.get()
end
function user.new_thread()
  vim.cmd.tabedit("notes.txt")
  require("avante.api").ask({ new_chat = true })
  table.insert(tabs, vim.api.nvim_get_current_tabpage())
  return #tabs
end
function user.is_ready(thread) return sidebar(thread).chat_history.acp_session_id ~= nil end
function user.say(thread, text)
  sidebar(thread).current_state = nil
  sidebar(thread):handle_submit(text)
end
function user.state(thread)
  if helpers.confirm_popup then return "asking" end
  return vim.list_contains({ "generating", "tool calling" }, sidebar(thread).current_state) and "working" or "idle"
end
function user.transcript(thread) return shown(sidebar(thread).containers.result.bufnr) end
function user.answer(thread, kind)
  local key = ({ allow_once = "y", reject_once = "n" })[kind]
  vim.api.nvim_win_call(helpers.confirm_popup._popup.winid, function() vim.cmd.normal(key) end)
end
"""

# For each plugin: its script, the place of its block in what `setup` prints, and the repositories that it needs.
PLUGINS = {
    "codecompanion": (CODECOMPANION, 0, ["olimorris/codecompanion.nvim", "nvim-lua/plenary.nvim"]),
    "avante": (AVANTE, 1, ["yetone/avante.nvim", "nvim-lua/plenary.nvim", "MunifTanjim/nui.nvim"]),
}

LINES = [f"line {number:02}" for number in range(1, 21)]


def text(changes=None, ending="\n"):
    """The bytes of a file of LINES, in which the lines of these numbers are changed."""
    return "".join((changes or {}).get(number, line) + ending for number, line in enumerate(LINES, 1)).encode()


class Neovim:
    def __init__(self, lab, process):
        self.lab = lab
        self.process = process

    def do(self, *call):
        self.process.stdin.write(json.dumps(call) + "\n")
        self.process.stdin.flush()
        answer = json.loads(self.process.stdout.readline())
        assert answer["ok"], answer["result"]
        return answer.get("result")

    def new_thread(self):
        thread = self.do("new_thread")
        eventually(lambda: self.do("is_ready", thread), "the thread to open")
        return thread

    def wait(self, thread):
        """Until the thread is idle or asks, which is returned."""
        eventually(lambda: self.do("state", thread) != "working", "the turn to end or ask")
        return self.do("state", thread)

    def start(self, thread, *calls):
        prompt = f"task {uuid.uuid4().hex}"
        self.lab.script[prompt] = [*([call] for call in calls), "done"]
        self.do("say", thread, prompt)

    def work(self, thread, *calls):
        self.start(thread, *calls)
        assert self.wait(thread) == "idle"

    def ask_to_undo(self, thread):
        self.do("say", thread, "/undo")
        assert self.wait(thread) == "asking", self.do("transcript", thread)

    def answer(self, thread, kind):
        self.do("answer", thread, kind)
        assert self.wait(thread) == "idle"

    def undo(self, thread, kind="allow_once"):
        self.ask_to_undo(thread)
        self.answer(thread, kind)

    def saved(self, name):
        return (self.lab.project / name).read_bytes()


@pytest.fixture(params=list(PLUGINS))
def neovim(request, lab):
    script, place, repositories = PLUGINS[request.param]
    nvim = present(CACHE / "neovim/bin/nvim", "Run `scripts/setup neovim`.")
    paths = ",".join(map(str, plugins(*repositories)))
    block = printed(lab, "neovim").split("\n\n")[place]
    file = lab.write(lab.folder / "user.lua", USER + script.replace("BLOCK", f"\n{block}\n"))
    files = dict.fromkeys(["notes.txt", "a.txt", "b.txt"], text().decode())
    repository(lab.project, {**files, "crlf.txt": text(ending="\r\n").decode()})
    command = [nvim, "--clean", "--headless", "-n", "--cmd", f"lua vim.opt.rtp:prepend([[{paths}]])", "-S", file]
    env = {**lab.env, "LANG": "C.UTF-8"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with lab.log.open("a") as log, subprocess.Popen(command, env=env, cwd=lab.project, stderr=log, **pipes) as process:
        try:
            yield Neovim(lab, process)
        finally:
            process.kill()


def test_each_of_three_threads_takes_back_only_its_own(lab, neovim):
    neovim.do("open", "a.txt")
    first, second, third = (neovim.new_thread() for _ in range(3))
    neovim.start(first, edit("a.txt", "line 02", "first"), write("first.txt", "first\n"))
    neovim.start(second, edit("a.txt", "line 08", "second"), edit("b.txt", "line 08", "second"))
    assert neovim.wait(first) == "idle"
    assert neovim.wait(second) == "idle"
    neovim.work(third, bash("sed -i 's/line 14/third/' a.txt && echo third > third.txt"))
    neovim.do("run", "a.txt", "edit")
    neovim.do("type", "a.txt", 20, "mine")
    neovim.do("run", "a.txt", "write")
    assert neovim.saved("a.txt") == text({2: "first", 8: "second", 14: "third", 20: "mine"})

    neovim.undo(second)
    assert neovim.saved("a.txt") == text({2: "first", 14: "third", 20: "mine"})
    assert neovim.saved("b.txt") == text()
    neovim.undo(first)
    assert neovim.saved("a.txt") == text({14: "third", 20: "mine"})
    assert not (lab.project / "first.txt").exists()
    assert neovim.saved("third.txt") == b"third\n"
    neovim.undo(third)
    assert neovim.saved("a.txt") == text({20: "mine"})
    assert not (lab.project / "third.txt").exists()


def test_no_leaves_the_turn_and_yes_takes_back_all_of_it(neovim):
    thread = neovim.new_thread()
    neovim.work(thread, edit("a.txt", "line 02", "edited"), bash("sed -i 's/line 02/run/' b.txt"))
    neovim.undo(thread, "reject_once")
    assert neovim.saved("a.txt") == text({2: "edited"})
    neovim.undo(thread, "allow_once")
    assert neovim.saved("a.txt") == text()
    assert neovim.saved("b.txt") == text()
    neovim.do("say", thread, "/redo")
    assert neovim.wait(thread) == "idle"
    assert neovim.saved("a.txt") == text({2: "edited"})
    assert neovim.saved("b.txt") == text({2: "run"})


# In avante, that answer would also answer every later question.
@pytest.mark.parametrize("neovim", ["codecompanion"], indirect=True)
def test_the_third_answer_takes_back_only_the_edits(neovim):
    thread = neovim.new_thread()
    neovim.work(thread, edit("a.txt", "line 02", "edited"), bash("sed -i 's/line 02/run/' b.txt"))
    neovim.undo(thread, "allow_always")
    assert neovim.saved("a.txt") == text()
    assert neovim.saved("b.txt") == text({2: "run"})


def test_the_question_shows_what_it_would_take_back(neovim):
    thread = neovim.new_thread()
    neovim.work(thread, bash("echo new > made-by-$((40 + 2)).txt"))
    neovim.ask_to_undo(thread)
    eventually(lambda: "made-by-42.txt" in neovim.do("transcript", thread), "the file's name", 5)


@pytest.mark.parametrize(("name", "ending"), [("a.txt", "\n"), ("crlf.txt", "\r\n")], ids=["lf", "crlf"])
def test_edits_of_an_open_file_change_only_their_lines(neovim, name, ending):
    neovim.do("open", name)
    thread = neovim.new_thread()
    neovim.work(thread, edit(name, "line 02", "one"), bash("true"), edit(name, "line 20", "two"))
    assert neovim.saved(name) == text({2: "one", 20: "two"}, ending)
    neovim.undo(thread)
    assert neovim.saved(name) == text(ending=ending)


@pytest.mark.parametrize(("name", "ending"), [("a.txt", "\n"), ("crlf.txt", "\r\n")], ids=["lf", "crlf"])
def test_unsaved_typing_outlives_an_edit_and_its_undo(neovim, name, ending):
    neovim.do("open", name)
    neovim.do("type", name, 20, "typed")
    thread = neovim.new_thread()
    neovim.work(thread, edit(name, "line 02", "one"), edit(name, "line 08", "two"))
    assert neovim.do("lines", name)[-1] == "typed"
    edits = {2: "one", 8: "two"}
    assert neovim.saved(name) in (text(edits, ending), text({**edits, 20: "typed"}, ending))
    typing = {20: "typed"} if b"typed" in neovim.saved(name) else {}
    neovim.undo(thread)
    assert neovim.do("lines", name)[-1] == "typed"
    assert neovim.saved(name) == text(typing, ending)


def test_a_hidden_stale_buffer_is_not_written_over_a_newer_file(lab, neovim):
    neovim.do("open", "a.txt")
    thread = neovim.new_thread()
    (lab.project / "a.txt").write_bytes(text({20: "newer"}))
    neovim.work(thread, bash("sleep 2"), edit("a.txt", "line 02", "edited"))
    assert neovim.saved("a.txt") == text({2: "edited", 20: "newer"})
    neovim.undo(thread)
    assert neovim.saved("a.txt") == text({20: "newer"})


def test_an_edit_after_an_undo_does_not_bring_back_what_the_buffer_still_shows(neovim):
    neovim.do("open", "a.txt")
    thread = neovim.new_thread()
    neovim.work(thread, edit("a.txt", "line 02", "undone"))
    neovim.undo(thread)
    neovim.work(thread, edit("a.txt", "line 08", "kept"))
    assert neovim.saved("a.txt") == text({8: "kept"})
