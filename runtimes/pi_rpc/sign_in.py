"""Whether pi has a login, as far as its files say. Starting it to ask would run extensions outside any thread."""

import os

from acptree.protocol.acp.initialize import AuthState
from acptree.protocol.json_files import read_object
from acptree.runtimes.pi_rpc.launch import PiConfig
from acptree.state.files import scan

_KEYS = ("ANTHROPIC_API_KEY", "OPENAI_API_KEY", "GEMINI_API_KEY", "OPENROUTER_API_KEY")


def auth_state(config: PiConfig) -> AuthState:
    folder = config.agent_folder
    env = config.machine.env
    logins, models, settings = (
        read_object(os.path.join(folder, f"{name}.json")) for name in ("auth", "models", "settings")
    )
    listed = models.get("providers")
    providers = listed.values() if isinstance(listed, dict) else ()
    keyed = any(isinstance(each, dict) and each.get("apiKey") for each in providers)
    if logins or keyed or config.argument("--api-key") or any(map(env.get, _KEYS)):
        return AuthState.AUTHENTICATED
    # Any of these can bring a provider that needs no login of pi's.
    variables = any(name.endswith(("_KEY", "_TOKEN")) or name.startswith(("AWS_", "GOOGLE_")) for name in env)
    extensions = scan(os.path.join(folder, "extensions")) or settings.get("packages") or settings.get("extensions")
    return AuthState.UNKNOWN if variables or extensions or providers or config.arguments else AuthState.UNAUTHENTICATED
