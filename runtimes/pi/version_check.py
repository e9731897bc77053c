"""The opt-in check for a newer version of the engine."""

import os

import trio

from acptree.protocol.events import Notice
from acptree.runtimes.discovery import node
from acptree.runtimes.interface.session import Session
from acptree.runtimes.pi_rpc.launch import PiConfig
from acptree.supervision.blocking import off_loop
from acptree.supervision.process.actor import ChildProcess
from acptree.supervision.process.spawn import Launch

CHECK_SECONDS = 10


async def announce_update(config: PiConfig, session: Session) -> None:
    """Ask the user's npm, and so their registry. Any trouble means that there is nothing to say."""
    program = await off_loop(config.program, abandon=True)
    name = config.package.npm_name
    env = program.environment(config.machine)
    npm = node.chosen_program("npm", config.machine._replace(env=env))
    if not (npm and program.version):
        return
    try:
        child = ChildProcess(session.actor, "npm", Launch((npm, "view", name, "version"), os.path.dirname(npm), env))
    except OSError:
        return
    output = b""
    with trio.move_on_after(CHECK_SECONDS):
        async for data in child.stdout:
            output += data
            if len(output) >= 100:
                break
    await child.stop("it has answered")
    newest = output.decode(errors="replace").strip()
    if newest[:1].isdigit() and node.parse_version(newest) > node.parse_version(program.version):
        text = f"{config.package.title} {newest} is out, and you have {program.version}."
        session.send(Notice(f"{text}\nUpdate with `npm install --global {name}`."))
