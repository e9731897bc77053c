"""The commands that front ends poll, beside a bare interpreter; and streaming from the fake ZCode, beside real pi."""

import subprocess
import sys
import time
from collections.abc import Iterator
from functools import partial

from benchmarks.pi import TOKENS, stream
from benchmarks.table import Row, take_turns
from tests.support.fakes.zcode.desktop import Bundle, app_archive, providers, write
from tests.support.world import ACPTREE, CACHE, Client, World, since, world

# An index of 3.7 MB, for an app that ships its dependencies unbundled.
PACKAGES = 8_000


def wall_time(command: list[str], place: World, expected: bytes) -> dict[str, float]:
    started = time.perf_counter()
    assert expected in subprocess.check_output(command, env=place.env)
    return {"ms": since(started)}


def streaming(command: list[str], place: World, env: dict[str, str] | None = None) -> dict[str, float]:
    with Client(command, place, env) as client:
        thread = client.new()
        client.prompt(thread, "hello")
        return {"ms": stream(client, place, thread)}


def rows(rounds: int) -> Iterator[Row]:
    with world() as place:
        bundle = Bundle(place.home / "ZCode", node=CACHE / "node/bin/node")
        write(bundle.archive, app_archive(packages=PACKAGES))
        write(place.home / ".zcode/v2/provider_config.json", providers(place.model.url))
        place.env["ZCODE_NATIVE_ENTRY"] = str(bundle.entry)

        polled = {"inventory": b'"desktopVersion":"4.0.0"', "runtime-info": b'"cliPath"'}
        sides = {name: partial(wall_time, [ACPTREE, "zcode", name], place, sign) for name, sign in polled.items()}
        found = take_turns(5 * rounds, sides | {"bare": partial(wall_time, [sys.executable, "-c", "pass"], place, b"")})
        for name in polled:
            yield Row(
                f"`zcode {name}`", "ms", found[name]["ms"], "`python -c pass`", found["bare"]["ms"], "within 5x", 5
            )

        zcode = partial(streaming, [ACPTREE, "zcode"], place)
        sides = {
            "merged as ZCode merges them": zcode,
            "one event each": partial(zcode, {"FAKE_ZCODE_FAULTS": '{"mergesNothing": true}'}),
        }
        found = take_turns(rounds, sides | {"pi": partial(streaming, [ACPTREE, "pi", "--no-spare"], place)})
    for name in sides:
        measure = f"Adapter CPU for {TOKENS:,} tokens from the fake ZCode, {name}"
        yield Row(measure, "ms", found[name]["ms"], "from pi", found["pi"]["ms"], "no more")
