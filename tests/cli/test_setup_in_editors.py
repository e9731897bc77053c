"""The blocks that `setup` prints, pasted into real Neovim and Emacs, each complete a turn with real pi.

The editors come from `scripts/setup neovim emacs`. Their plugins are looked for in the folder that TEST_EDITOR_PLUGINS
names, or else in .cache/plugins, each under the name of its repository.
"""

import os
import subprocess
from pathlib import Path

import pytest

from acptree.conformance.model import Call
from tests.support.lab import ACPTREE, CACHE

pytestmark = pytest.mark.full

PLUGINS = Path(os.environ.get("TEST_EDITOR_PLUGINS") or CACHE / "plugins").resolve()
PROMPT = "Leave a mark"
ANSWER = "The mark is there now."

CODECOMPANION = """
require("codecompanion").setup({ BLOCK })
local done = false
vim.api.nvim_create_autocmd("User", { pattern = "CodeCompanionChatDone", callback = function() done = true end })
local chat = require("codecompanion").chat({ params = { adapter = "pi" }, user_prompt = vim.env.PROMPT })
assert(vim.wait(60000, function() return done end), "The turn did not end.")
io.write(table.concat(vim.api.nvim_buf_get_lines(chat.bufnr, 0, -1, false), "\\n"))
"""

# avante's sidebar needs its compiled libraries, so its ACP client is given the configured provider directly.
AVANTE = """
local config = require("avante.config")
config.setup({ provider = "pi", BLOCK })
local function show(update)
  if update.sessionUpdate == "agent_message_chunk" then io.write(update.content.text) end
end
local provider = vim.tbl_extend("force", config.acp_providers.pi, { handlers = { on_session_update = show } })
local client, ending = require("avante.libs.acp_client"):new(provider), nil
client:connect(function()
  client:create_session(vim.fn.getcwd(), {}, function(id, refusal)
    ending = refusal
    client:send_text_prompt(id, vim.env.PROMPT, function(result, failure) ending = result or failure end)
  end)
end)
assert(vim.wait(60000, function() return ending ~= nil end), "The turn did not end.")
assert(ending.stopReason == "end_turn", vim.inspect(ending))
"""

AGENT_SHELL = """;; -*- lexical-binding: t -*-
BLOCK
(require 'agent-shell)
(setq agent-shell-session-strategy 'new agent-shell-show-config-icons nil)
(let* ((shell (agent-shell-start :config (car agent-shell-agent-configs))) (deadline (+ (float-time) 60)) done)
  (agent-shell-subscribe-to :shell-buffer shell :event 'turn-complete :on-event (lambda (_) (setq done t)))
  (agent-shell-insert :text (getenv "PROMPT") :submit t :shell-buffer shell)
  (while (and (not done) (< (float-time) deadline)) (accept-process-output nil 0.05))
  (princ (with-current-buffer shell (buffer-substring-no-properties (point-min) (point-max))))
  (unless done (error "The turn did not end")))
"""


def present(path, advice):
    if not path.exists():
        pytest.skip(f"{path} is missing. {advice}")
    return path


def plugins(*repositories):
    return [present(PLUGINS / Path(name).name, f"Put GitHub's {name} there.") for name in repositories]


def printed(lab, editor):
    return subprocess.check_output([ACPTREE, "setup", editor], env=lab.env, cwd=lab.project, text=True)


def assert_a_turn_completes(lab, command):
    # An editor works in the nearest repository, which must not be one that lies above the test's folder.
    subprocess.run(["git", "init", "--quiet"], env=lab.env, cwd=lab.project, check=True)
    lab.teach({PROMPT: [[Call("bash", {"command": "echo $HOME > mark"})], ANSWER]})
    env = {**lab.env, "PROMPT": PROMPT, "LANG": "C.UTF-8"}
    done = subprocess.run(command, env=env, cwd=lab.project, input="", capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert ANSWER in done.stdout
    assert (lab.project / "mark").read_text() == f"{lab.home}\n"


@pytest.mark.parametrize(
    ("plugin", "place", "script"),
    [("olimorris/codecompanion.nvim", 0, CODECOMPANION), ("yetone/avante.nvim", 1, AVANTE)],
    ids=["codecompanion", "avante"],
)
def test_each_neovim_block_completes_a_turn(lab, plugin, place, script):
    nvim = present(CACHE / "neovim/bin/nvim", "Run `scripts/setup neovim`.")
    paths = ",".join(map(str, plugins(plugin, "nvim-lua/plenary.nvim")))
    block = printed(lab, "neovim").split("\n\n")[place]
    file = lab.write(lab.folder / "turn.lua", script.replace("BLOCK", f"\n{block}\n"))
    assert_a_turn_completes(lab, [nvim, "--clean", "--cmd", f"lua vim.opt.rtp:prepend([[{paths}]])", "-l", file])


def test_the_emacs_block_completes_a_turn(lab):
    emacs = present(CACHE / "emacs/bin/emacs", "Run `scripts/setup emacs`.")
    paths = plugins("xenodium/agent-shell", "xenodium/acp.el", "xenodium/shell-maker")
    file = lab.write(lab.folder / "turn.el", AGENT_SHELL.replace("BLOCK", printed(lab, "emacs")))
    assert_a_turn_completes(lab, [emacs, "--quick", "--batch", *(f"--directory={path}" for path in paths), "-l", file])
