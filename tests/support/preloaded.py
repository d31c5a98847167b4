"""The command, forked from a process that has done its imports: those are most of a short run."""

import json
import os
import signal
import subprocess
import sys
from contextlib import contextmanager
from importlib import import_module

PRELOADED = ("cli.main", "drills.drill", "reports.result_report", "tables.readings")


@contextmanager
def preloaded_command(folder):
    """Yields what runs it, one at a time, with the result of `subprocess.run`."""
    outputs = [folder / "stdout", folder / "stderr"]
    command = [sys.executable, "-P", __file__, *outputs]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}  # as the command does, before NumPy
    with subprocess.Popen(command, env=environment, **pipes) as parent:

        def run(arguments, cwd, timeout):
            request = arguments, str(cwd), dict(os.environ), timeout
            print(json.dumps(request), file=parent.stdin, flush=True)
            code = int(parent.stdout.readline())
            return subprocess.CompletedProcess(arguments, code, *(f.read_text() for f in outputs))

        yield run


def fork_for_each_request(stdout, stderr):
    """Returns only in a child, which then ends as any Python program does."""
    while (line := sys.stdin.readline()) and (child := os.fork()):
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
    if not line:
        sys.exit()
    sys.argv[1:], cwd, environment, timeout_s = json.loads(line)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(environment)
    signal.alarm(timeout_s)
    for number, (path, mode) in enumerate([(os.devnull, "rb"), (stdout, "wb"), (stderr, "wb")]):
        with open(path, mode) as file:
            os.dup2(file.fileno(), number)


if __name__ == "__main__":
    for name in PRELOADED:
        import_module(f"fleetdrill.{name}")
    fork_for_each_request(*sys.argv[1:])
    import_module("fleetdrill.cli.main").main()
