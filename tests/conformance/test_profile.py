from types import SimpleNamespace
from unittest.mock import AsyncMock

from acptree.conformance.checks.config import switch_mode


async def test_a_profiles_asking_mode_holds_in_any_letter_case():
    opened = SimpleNamespace(result={"modes": {"availableModes": [{"id": "full"}, {"id": "askFirst"}]}})
    thread = SimpleNamespace(options=[], opened=opened, ask=AsyncMock())
    await switch_mode(thread, "AskFirst ")
    thread.ask.assert_awaited_once_with("session/set_mode", modeId="askFirst")
