"""The agent's methods."""

import os
import threading
import time

import store
from defects import broken
from peer import Peer, Refusal
from session import MODES, Session

ONLY_IN = {
    1: {"authenticate", "logout", "session/load", "session/set_mode"},
    2: {"auth/login", "auth/logout", "tool_call/cancel"},
}
# An agent that advertises everything leaves nothing to try unadvertised, so these go to one version each.
UNADVERTISED = {1: "auth/status", 2: "session/set_title"}
if os.environ.get("EVERYTHING"):
    UNADVERTISED = {1: None, 2: None}


def not_found(id):
    return Refusal(-32002, "No such session", {"sessionId": id})


def invalid(message):
    return Refusal(-32602, message)


class Agent(Peer):
    def __init__(self):
        super().__init__()
        self.version = None
        self.client = {}
        self.in_use = self.told_status = False
        self.sessions = {}
        self.children = {}
        self.ballast = bytearray(b"x") * (150 << 20) if broken("footprint.memory") else None

    def may(self, gate, *path):
        """Whether the client opted in. v2 gates only forms and terminal logins."""
        value = self.client
        for key in path:
            value = (value or {}).get(key)
        ungated = self.version == 2 and path[0] not in ("elicitation", "auth")
        return value not in (None, False) or ungated or gate

    def on_notification(self, method, params):
        if method == "session/cancel" and params["sessionId"] in self.sessions:
            for session in self.sessions.values() if broken("threads.apart") else [self.sessions[params["sessionId"]]]:
                session.cancel()
            if broken("wire.no-reply"):
                self.send({"id": None, "result": {}})
        elif method == "session/cancel" and params["sessionId"] in self.children:
            if not broken("subagents.cancel"):
                self.children[params["sessionId"]].cancel()
        elif method == "$/cancel_request" and broken("cancel.request"):
            for _ in range(2):
                self.send({"id": params["requestId"], "error": {"code": -32800, "message": "Cancelled"}})
        elif broken("extensions.unknown-notification"):
            self.send({"id": None, "error": {"code": -32601, "message": "Method not found"}})

    def on_request(self, method, params, reply):
        if method != "initialize":
            if self.version is None and not broken("errors.before-initialize"):
                raise Refusal(-32600, "Initialize first")
            self.in_use = self.version is not None
        for session in self.sessions.values() if broken("cancel.last-word") else ():
            with session.lock:  # so that the late update is out before this is answered
                pass
        if method.startswith("_") and broken("extensions.unknown-request"):
            return
        if method.startswith("_") and broken("wire.stays-up"):
            os._exit(3)
        withheld = method == UNADVERTISED.get(self.version) and not broken("errors.unadvertised-method")
        handler = getattr(self, "do_" + method.replace("/", "_"), None)
        if not handler or withheld or method in ONLY_IN.get(3 - (self.version or 0), ()):
            wrong = {-32603: broken("errors.unknown-method"), -32050: broken("errors.own-codes")}
            wrong[-32000] = broken("errors.login-code")
            raise Refusal(next((code for code in wrong if wrong[code]), -32601), "Method not found")
        result = handler(params, reply)
        if result is not None:
            reply(result)

    def do_initialize(self, params, reply):
        asked = params.get("protocolVersion")
        if (self.in_use and not broken("errors.second-initialize")) or (self.version and broken("initialize.repeat")):
            raise Refusal(-32600, "Already initialized")
        if not isinstance(asked, int) or not 0 <= asked <= 0xFFFF:
            raise Refusal(-32603, "TypeError") if broken("initialize.bad-version") else invalid("Not a version")
        if "teleport" in params and broken("initialize.unknown-fields"):
            raise invalid("Unexpected parameter")
        if asked < 1 and not broken("initialize.older-client"):
            raise Refusal(-32022, "Unsupported protocol version", {"requested": asked, "supported": [1, 2]})
        self.version = min(asked, 2)
        self.client = params.get("clientCapabilities" if asked == 1 else "capabilities") or {}
        if not isinstance(self.client, dict):
            if broken("initialize.newer-params"):
                raise invalid("Unreadable capabilities")
            self.client = {}
        if broken("initialize.answers") and self.client.get("elicitation") == {}:
            raise invalid("This client can do too little")
        if broken("initialize.silent-before"):
            self.send({"method": "_reference/hello", "params": {}})
        if broken("footprint.start-up"):
            time.sleep(1.1)
        reply({"protocolVersion": asked if broken("initialize.newer-client") else self.version, **self.describe()})
        if UNADVERTISED.get(self.version) != "auth/status" and not self.told_status:
            self.told_status = True
            for _ in range(1 + broken("auth.status-changes")):
                self.send({"method": "auth/status_update", "params": {"state": "authenticated"}})

    def describe(self):
        info = {"name": os.environ.get("AGENT_NAME", "reference"), "version": "1"}
        id = "id" if self.version == 1 else "methodId"
        methods = [{id: "key", "name": "Key", **({"type": "agent"} if self.version == 2 else {})}]
        if self.may(broken("gates.terminal-login"), "auth", "terminal"):
            methods.append({id: "terminal", "name": "Terminal", "type": "terminal", "args": ["login"]})
        methods = [] if broken("registry.login") else methods * (1 + broken("auth.methods"))
        session = {name: {} for name in ("delete", "additionalDirectories", "systemPrompt", "fork", "archive")}
        session |= {} if UNADVERTISED.get(self.version) == "session/set_title" else {"title": {}}
        auth = {} if UNADVERTISED.get(self.version) == "auth/status" else {"status": {}}
        blocks = ("image", "audio", "embeddedContext")
        if self.version == 2:
            session |= {"prompt": {name: {} for name in blocks}, "mcp": {"stdio": {}, "http": {}}}
            meta = {"flavour" if broken("extensions.meta-keys") else "org.example/flavour": "plain"}
            return {
                "info": info,
                "authMethods": methods,
                "capabilities": {"session": session, "auth": auth, "_meta": meta},
            }
        capabilities = {
            "loadSession": True,
            "promptCapabilities": dict.fromkeys(blocks, True),
            "mcpCapabilities": {"http": True},
            "sessionCapabilities": {**session, "list": {}, "resume": {}, "close": {}},
            "auth": {**auth, "logout": {}},
        }
        named = {} if broken("initialize.info") else {"agentInfo": info}
        return {**named, "authMethods": methods, "agentCapabilities": capabilities}

    def do_auth_login(self, params, reply):
        if broken("auth.login"):
            raise Refusal(-32601, "Method not found")
        if params["methodId"] != "key" and not broken("auth.unknown-method"):
            raise invalid("No such login method")
        return {}

    def do_auth_logout(self, params, reply):
        return Refusal(-32601, "Method not found") if broken("auth.logout") else {}

    do_authenticate = do_auth_login
    do_logout = do_auth_logout

    def do_auth_status(self, params, reply):
        key = {"_meta": {"key": os.environ["MODEL_KEY"]}} if broken("auth.status-secrets") else {}
        return Refusal(-32000, "Log in first") if broken("auth.status") else {"state": "authenticated", **key}

    def active(self, params):
        if params["sessionId"] in self.children and not broken("subagents.restricted"):
            raise invalid("That is a subagent")
        if params["sessionId"] not in self.sessions:
            raise invalid("No such session") if broken("errors.unknown-session") else not_found(params["sessionId"])
        return self.sessions[params["sessionId"]]

    def stored(self, params):
        id = params["sessionId"]
        record = self.sessions[id].record if id in self.sessions else store.load(id)
        if record:
            return record
        raise Refusal(-32002, "No such session") if broken("errors.unknown-history") else not_found(id)

    def open(self, record, params):
        servers = params.get("mcpServers") or []
        if broken("mcp.not-restored"):
            servers = record["servers"] = servers[:1] or record.get("servers", [])
        store.save(record)
        session = self.sessions[record["id"]] = Session(self, record, servers)
        early = broken("zed.early-updates") or broken("config.command-names") or broken("sessions.quiet-opening")
        listing = threading.Timer(0.06, session.list_commands)
        if early:
            listing.run()
        else:
            listing.start()
        return session

    def do_session_new(self, params, reply, past=None):
        if os.environ.get("FRAGILE") and not os.path.isabs(params.get("cwd", "")):
            os._exit(1)
        if os.environ.get("NOISY") and not os.path.isabs(params.get("cwd", "")):
            print("What a folder!", flush=True)
        if "cwd" not in params:
            raise Refusal(-32603, "KeyError") if broken("errors.invalid-params") else invalid("cwd is required")
        if not os.path.isabs(params["cwd"]) and not broken("sessions.relative-cwd"):
            raise invalid("cwd must be absolute")
        if not all(map(os.path.isabs, params.get("additionalDirectories", ()))) and not broken(
            "sessions.relative-roots"
        ):
            raise invalid("A folder must be absolute")
        servers = params.get("mcpServers") or []
        if any(each.get("type", "stdio") not in ("stdio", "http") for each in servers):
            if not broken("mcp.unknown-transport"):
                raise invalid("No such transport")
            params = {**params, "mcpServers": []}
        if len({each["name"] for each in servers}) < len(servers):
            if not broken("mcp.same-name"):
                raise invalid("Two servers have one name")
            params = {**params, "mcpServers": []}
        unwanted = {"cwd": broken("sessions.new"), "_meta": broken("extensions.meta")}
        unwanted["additionalDirectories"] = broken("sessions.extra-roots")
        if any(unwanted.get(key) for key in params):
            raise invalid("Unexpected parameter")
        id = "the-one" if broken("sessions.unique-ids") else os.urandom(8).hex()
        instructions = params.get("systemPrompt", {"mode": "append", "content": []})
        words = [block["text"] for block in instructions["content"] if block["type"] == "text"]
        understood = instructions["mode"] == "append" and len(words) == len(instructions["content"])
        if not understood and not broken("sessions.bad-system-prompt"):
            raise invalid("Unsupported system prompt")
        role = "user" if broken("sessions.system-level") else "system"
        messages = [{"role": role, "content": text} for text in words if not broken("sessions.system-prompt")]
        record = {"id": id, "cwd": params["cwd"], "messages": past or messages, "history": [], "keys": {}}
        session = self.open(record, params)
        return {"sessionId": id, **session.settings(), **({"colour": "red"} if broken("extensions.root-keys") else {})}

    def do_session_fork(self, params, reply):
        past = self.stored(params)["messages"]
        return self.do_session_new(params, reply, past if broken("sessions.fork") else past[:])

    def do_session_load(self, params, reply):
        session = self.open(self.stored(params), params)
        if broken("history.replay"):
            reply(session.settings())
        session.replay()
        return session.settings()

    def do_session_resume(self, params, reply):
        start = params.get("replayFrom")
        if start and start["type"] != "start" and not broken("history.bad-cursor"):
            raise invalid("Unknown cursor")
        session = self.sessions.get(params["sessionId"])
        if session and not session.record["history"] and broken("history.active"):
            raise not_found(params["sessionId"])
        if not (session and (session.turn or session.tools.jobs)):
            session = self.open(self.stored(params), params)
        if start and broken("history.replay"):
            reply(session.settings())
        with session.showing:
            if start or broken("history.resume"):
                session.replay()
            missing = broken("history.replay-complete" if session.record["history"] else "history.empty-replay")
            if start and not missing:
                session.update("replay_complete")
        for id in () if broken("background.on-resume") else session.tools.jobs or ():
            session.tools.progress(id, status="in_progress")
        if session.record.get("title") and not broken("history.session-info"):
            session.update("session_info_update", title=session.record["title"])
        if not broken("history.state"):
            stuck = session.record.get("asking") and broken("history.lost-question")
            session.state("running" if session.turn else "requires_action" if stuck else "idle")
        return {} if broken("history.options") else session.settings()

    def do_session_list(self, params, reply):
        if params.get("cursor") and not broken("list.bad-cursor"):
            raise invalid("Unknown cursor")
        if not os.path.isabs(params.get("cwd") or "/") and not broken("list.relative-cwd"):
            raise invalid("cwd must be absolute")
        records = [record for record in store.everything() if not record.get("archived") and not broken("list.finds")]
        found = [record for record in records if params.get("cwd") in (None, record["cwd"]) or broken("list.filters")]
        if not found and broken("list.empty"):
            raise Refusal(-32002, "Nothing found")
        found.sort(key=lambda record: record["updated"], reverse=not broken("list.newest-first"))
        zone = "" if broken("list.timestamps") else "Z"
        entries = [
            {"sessionId": r["id"], "cwd": r["cwd"], "title": r.get("title"), "updatedAt": r["updated"] + zone}
            for r in found
        ]
        return {"sessions": entries}

    def change(self, params, **changes):
        record = self.stored(params)
        record.update(changes)
        store.save(record)
        return {}

    def do_session_set_title(self, params, reply):
        if broken("title.inactive"):
            self.active(params)
        self.change(params, named=True, **({} if broken("title.set") else {"title": params["title"]}))
        if broken("title.update-order"):
            reply({"title": params["title"]})
        if params["sessionId"] in self.sessions:
            self.active(params).update("session_info_update", title=params["title"])
        return {"title": params["title"]}

    def do_session_archive(self, params, reply):
        return self.change(params, archived=not broken("list.archive"))

    def do_session_unarchive(self, params, reply):
        return self.change(params, archived=False)

    def do_session_delete(self, params, reply):
        session = self.sessions.pop(params["sessionId"], None)
        if session:
            session.deleted = True
            session.close()
        if store.load(params["sessionId"]) and not (broken("delete.unlists") or broken("delete.gone")):
            store.delete(params["sessionId"])
        return not_found(params["sessionId"]) if broken("delete.unknown") else {}

    def do_session_close(self, params, reply):
        id = params["sessionId"]
        if broken("close.idle") or (broken("close.unknown") and id not in self.sessions):
            raise Refusal(-32603, "Cannot close it")
        if broken("close.last-word"):
            reply({})
        if id in self.sessions:
            self.sessions[id].close()
            if not broken("close.deactivates"):
                del self.sessions[id]
        return {}

    def do_session_set_mode(self, params, reply):
        if params["modeId"] not in MODES or broken("config.set-mode"):
            raise invalid("No such mode")
        if not broken("config.modes-in-step"):
            self.active(params).choose("mode", params["modeId"])
        return {}

    def do_session_set_config_option(self, params, reply):
        if params.get("type", "id") not in ("id", "boolean") and not broken("config.value-type"):
            raise invalid("No such type")
        session = self.active(params)
        result = session.set_option(params["configId"], params["value"])
        if broken("config.update-order"):
            reply(result)
        session.update("config_option_update", configOptions=session.options())
        return result

    def do_session_prompt(self, params, reply):
        self.active(params).prompt(params, reply)

    def do_tool_call_cancel(self, params, reply):
        session = self.active(params)
        if params["toolCallId"] not in (session.tools.jobs or ()):
            return {} if broken("background.cancel-unknown") else invalid("No such job")
        if not broken("background.cancel-one"):
            session.tools.stop_job(params["toolCallId"])
            if not broken("background.list-updated"):
                session.state("running" if session.turn else "idle")
        return {}
