"""`acptree atomic`."""

from functools import partial
from typing import TYPE_CHECKING

from acptree.runtimes.atomic.launch import ATOMIC, MANAGED_FLAGS, AtomicConfig, cluster_folders
from acptree.runtimes.interface.settings import AT_START, SettingsParser
from acptree.runtimes.interface.spec import Invocation, OtherCommand, Serving
from acptree.runtimes.pi_rpc.spec import add_shared_flags, shared_config, shared_spec, sign_in

if TYPE_CHECKING:
    from acptree.runtimes.interface.runtime import Runtime


def _add_flags(parser: SettingsParser) -> None:
    add_shared_flags(parser, ATOMIC)
    add = partial(parser.setting, not_per_project=AT_START)
    add("notes-folder", "where each thread's project and title are noted (default: in the state folder)", str, "DIR")
    add = partial(add, group="questions and workflows")
    add("headless", "end every question at once, since nobody is there (default: no)")
    add("wait-for-workflows", "keep a message open until its runs end (default: yes)", default=True)


def _configure(call: Invocation) -> Serving | OtherCommand:
    options = call.options
    config = shared_config(call, ATOMIC, MANAGED_FLAGS)
    signing_in = sign_in(call, config)
    if signing_in:
        return signing_in
    config = config._replace(
        keep=config.keep | (cluster_folders(config.machine) if options.reap == "default" else frozenset()), mcp=True
    )
    folder = config.machine.expand(options.notes_folder) if options.notes_folder else None
    own_config = AtomicConfig(options.wait_for_workflows, options.headless, folder)

    def runtime() -> "Runtime":
        from acptree.runtimes.atomic.runtime import AtomicRuntime

        return AtomicRuntime(config, own_config, call.own_command)

    # No spare: every start of Atomic saves an empty thread.
    return Serving(runtime)


SPEC = shared_spec(ATOMIC, _add_flags, _configure)._replace(unused=("sleep-after",))
