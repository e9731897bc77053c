"""`acptree pi`."""

from functools import partial
from typing import TYPE_CHECKING

from acptree.runtimes.interface.settings import AT_START, SettingsParser
from acptree.runtimes.interface.spec import Invocation, OtherCommand, Serving
from acptree.runtimes.pi.launch import held_launch
from acptree.runtimes.pi_rpc.launch import MANAGED_FLAGS, PI
from acptree.runtimes.pi_rpc.spec import add_shared_flags, shared_config, shared_spec, sign_in

if TYPE_CHECKING:
    from acptree.runtimes.interface.runtime import Runtime


def _add_flags(parser: SettingsParser) -> None:
    add_shared_flags(parser, PI)
    add = partial(parser.setting, not_per_project=AT_START)
    add("mcp", "start the editor's MCP servers and give pi their tools (default: no)")
    add("spare", "load pi's code ahead of time for the next thread (default: yes)", default=True)
    add("version-check", "ask npm once whether there is a newer pi (default: no)")


def _configure(call: Invocation) -> Serving | OtherCommand:
    config = shared_config(call, PI, MANAGED_FLAGS)
    signing_in = sign_in(call, config)
    if signing_in:
        return signing_in
    config = config._replace(mcp=call.options.mcp, version_check=call.options.version_check)

    def runtime() -> "Runtime":
        from acptree.runtimes.pi.runtime import PiRuntime

        return PiRuntime(config, call.own_command)

    return Serving(runtime, partial(held_launch, config) if call.options.spare else None)


SPEC = shared_spec(PI, _add_flags, _configure)._replace(has_readable_threads=True)
