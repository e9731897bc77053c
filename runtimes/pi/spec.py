"""`acptree pi`."""

import argparse
from typing import TYPE_CHECKING

from acptree.runtimes.interface.settings import SettingsParser, boolean, seconds
from acptree.runtimes.interface.spec import Invocation, OtherCommand, Serving
from acptree.runtimes.pi.launch import held_launch
from acptree.runtimes.pi_rpc.launch import MANAGED_FLAGS, PI
from acptree.runtimes.pi_rpc.spec import add_shared_flags, shared_config, shared_spec, sign_in

if TYPE_CHECKING:
    from acptree.runtimes.interface.runtime import Runtime


def _add_flags(parser: SettingsParser) -> None:
    add_shared_flags(parser, PI)
    parser.add_argument(
        "--no-spare", action="store_true", help="never load pi's code ahead of time for the next thread"
    )
    parser.add_argument(
        "--mcp",
        action=argparse.BooleanOptionalAction,
        default=parser.variable("PI_ACP_ENABLE_MCP", boolean, False),
        help="start the editor's MCP servers and give pi their tools (default: PI_ACP_ENABLE_MCP, or no)",
    )


def _configure(call: Invocation) -> Serving | OtherCommand:
    parser = call.parser
    config = shared_config(call, PI, MANAGED_FLAGS)
    signing_in = sign_in(call, config)
    if signing_in:
        return signing_in
    config = config._replace(
        rpc_timeout=parser.variable("PI_ACP_RPC_TIMEOUT_SECS", seconds, 0.0) or config.rpc_timeout,
        embedded_context=parser.variable("PI_ACP_ENABLE_EMBEDDED_CONTEXT", boolean, True),
        mcp=call.options.mcp,
        version_check=parser.variable("PI_ACP_VERSION_CHECK", boolean, False),
    )

    def runtime() -> "Runtime":
        from acptree.runtimes.pi.runtime import PiRuntime

        return PiRuntime(config, call.own_command)

    return Serving(runtime, None if call.options.no_spare else lambda: held_launch(config))


SPEC = shared_spec(PI, _add_flags, _configure)._replace(has_readable_threads=True)
