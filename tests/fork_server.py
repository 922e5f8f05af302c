"""Forks for each request on stdin, and answers with the exit status. See processes.py."""

import gc
import json
import os
import select
import signal
import sys
import types

import gbdt_sk  # noqa: F401


def serve():
    """Return a request in each child, and exit in the server."""
    gc.freeze()  # so that no child copies the libraries' pages, only to look for garbage
    for line in sys.stdin:
        *request, timeout = json.loads(line)
        is_running, held_by_child = os.pipe()
        child = os.fork()
        if not child:
            os.close(is_running)
            return request
        os.close(held_by_child)
        if not select.select([is_running], [], [], timeout)[0]:
            os.kill(child, signal.SIGKILL)
        os.close(is_running)
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
    sys.exit()


def run(code, arguments, cwd, environment, outputs):
    """Do as `python -c code arguments` would."""
    for descriptor, path in enumerate([os.devnull, *outputs]):
        opened = os.open(path, os.O_RDWR | os.O_CREAT | os.O_APPEND)
        os.dup2(opened, descriptor)
        os.close(opened)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(environment)
    sys.argv = ["-c", *arguments]
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    exec(code, vars(main))


if __name__ == "__main__":
    run(*serve())
