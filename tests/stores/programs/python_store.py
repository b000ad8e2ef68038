"""Serves a Python store as an `exec:` program: python_store.py TARGET [thread]."""

import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor

from deadheat.harness.built_in_targets import resolve_target
from deadheat.targets.stores.python import PythonStore


def main():
    store = PythonStore(resolve_target(sys.argv[1]), os.environ["DATABASE_URL"])
    for line in sys.stdin:
        request = json.loads(line)
        if request["op"] == "describe":
            result, error = store.describe(), None
        else:
            result, error = store.call(request["op"], request["args"])
        failure = error and {"error": {"kind": error.kind, "message": error.message}}
        print(json.dumps(failure or {"ok": result}), flush=True)
    store.close()


if sys.argv[2:] == ["thread"]:
    ThreadPoolExecutor().submit(main).result()
else:
    main()
