"""Sessions on disk, one JSON file each."""

import json
import os
import threading
import time

FOLDER = os.path.join(os.environ["HOME"], "sessions")


def save(record):
    now = time.time()
    record["updated"] = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(now)) + f".{int(now % 1 * 1e6):06}"
    os.makedirs(FOLDER, exist_ok=True)
    draft = os.path.join(FOLDER, f".{os.getpid()}-{threading.get_ident()}")
    with open(draft, "w") as file:
        file.write(json.dumps(record))
    os.replace(draft, os.path.join(FOLDER, record["id"]))


def load(id):
    try:
        with open(os.path.join(FOLDER, os.path.basename(id))) as file:
            return json.load(file)
    except FileNotFoundError:
        return None


def everything():
    names = os.listdir(FOLDER) if os.path.isdir(FOLDER) else []
    return [record for name in names if name[0] != "." and (record := load(name))]


def delete(id):
    os.remove(os.path.join(FOLDER, id))
