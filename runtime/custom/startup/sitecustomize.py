"""Reports the files that a command's Python processes open, for the provenance of its profile.

The worker puts this folder first on PYTHONPATH, so any Python from 3.8 on runs this at start-up.
Each line that it appends to the file STUDYCTL_TRACE is `[EVENT, PATH]`.
"""

# Importing pathlib would slow every start.
# ruff: noqa: PTH100, PTH113, PTH120

import os
import sys
from importlib.machinery import PathFinder

_WRITING = os.O_WRONLY | os.O_CREAT | os.O_TRUNC
_LIBRARY = os.path.dirname(os.__file__)


def _trace(journal: str) -> None:
    seen = set()

    def report(event: str, name: object) -> None:
        if not isinstance(name, (str, bytes, os.PathLike)):
            return
        path = os.path.abspath(os.fsdecode(name))
        for packages in ("/site-packages/", "/dist-packages/"):
            home, found, rest = path.rpartition(packages)
            if found and event == "read":
                event, path = "import", home + packages + rest.partition("/")[0]
        is_library = event == "read" and (path.startswith(_LIBRARY + os.sep) or path in sys.path)
        if is_library or path == journal or (event, path) in seen:
            return
        seen.add((event, path))
        # By hand, since importing json here would hide a script's own module of that name.
        units = path.encode("utf-16-be", "surrogatepass").hex()
        text = "".join("\\u" + units[at : at + 4] for at in range(0, len(units), 4))
        file = os.open(journal, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o666)
        try:
            os.write(file, f'["{event}", "{text}"]\n'.encode())
        finally:
            os.close(file)

    def hear(event: str, arguments: tuple) -> None:
        try:
            if event == "open":
                report("write" if arguments[2] & _WRITING else "read", arguments[0])
            elif event == "exec":  # a module whose bytecode is cached is not opened
                if os.path.isfile(name := getattr(arguments[0], "co_filename", "")):
                    report("read", name)
            elif event == "import":  # an extension module comes with its file
                report("read", arguments[1])
            elif event == "ctypes.dlopen" and os.path.isfile(arguments[0]):
                report("read", arguments[0])
            elif event == "os.rename":
                report("write", arguments[0])
                report("write", arguments[1])
            elif event == "tempfile.mkdtemp":
                report("temporary", arguments[0])
        except (OSError, TypeError, ValueError):
            pass

    sys.addaudithook(hear)


def _run_hidden_namesake() -> None:
    """Run the sitecustomize that Python would have found without this one."""
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if entry != here]
    if PathFinder.find_spec("sitecustomize"):
        del sys.modules["sitecustomize"]
        __import__("sitecustomize")


if __name__ == "sitecustomize":
    _run_hidden_namesake()
    if os.environ.get("STUDYCTL_TRACE") and hasattr(sys, "addaudithook"):
        _trace(os.environ["STUDYCTL_TRACE"])
