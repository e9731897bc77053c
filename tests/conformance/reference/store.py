"""Sessions on disk, one JSON file each."""

import json
import os
import threading

FOLDER = os.path.join(os.environ["HOME"], "sessions")


def save(record):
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
