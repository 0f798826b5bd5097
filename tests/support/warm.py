"""`crawl` in a fork of a process that has imported it, since importing is most of a short command.

Each command is still a process of its own. TEST_COLD=1 runs the installed command instead.
"""

import atexit
import contextlib
import functools
import gc
import importlib
import json
import os
import select
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

# Of every release, and of the drivers that are installed.
PRELOADED = """
crawler.cli.commands crawler.cli.running crawler.launch.launcher crawler.engine.launch psycopg
pymysql uvloop pycurl crawler.fetch.backends.curl crawler.extract.markdown.conversion crawler.report
sqlalchemy.dialects.sqlite sqlalchemy.dialects.postgresql sqlalchemy.dialects.mysql
"""


def run(python, command, cwd, timeout):
    """As `subprocess.run` with captured text. `python` is the command that finds the package."""
    request = {"argv": command, "cwd": str(cwd), "env": dict(os.environ)}
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with ours, tempfile.TemporaryFile("w+") as stdout, tempfile.TemporaryFile("w+") as stderr:
        with theirs:
            ends = [stdout.fileno(), stderr.fileno(), theirs.fileno()]
            socket.send_fds(_server(python), [json.dumps(request).encode()], ends)
        pid = int(ours.recv(20))
        if not select.select([ours], [], [], timeout)[0]:
            os.kill(pid, signal.SIGKILL)
            raise subprocess.TimeoutExpired(command, timeout)
        code = int(ours.recv(20))
        stdout.seek(0)
        stderr.seek(0)
        return subprocess.CompletedProcess(command, code, stdout.read(), stderr.read())


@functools.cache
def _server(python):
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with theirs:
        subprocess.run([*python, __file__], stdin=theirs, check=True)
    return ours


def _serve():
    """Returns in each command's process, once that is ready to run."""
    requests = socket.socket(fileno=os.dup(0))
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while True:
        message, ends, *_ = socket.recv_fds(requests, 2**20, 3)
        if not message:  # the tests have ended
            sys.exit()
        if not os.fork():
            break
        for end in ends:
            os.close(end)
    requests.close()
    stdout, stderr, answers = ends
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    if pid := os.fork():
        os.write(answers, b"%d" % pid)
        os.write(answers, b"%d" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
        os._exit(0)
    os.close(answers)
    for number, end in enumerate([os.open(os.devnull, os.O_RDONLY), stdout, stderr]):
        os.dup2(end, number)
        os.close(end)
    request = json.loads(message)
    os.chdir(request["cwd"])
    os.environ.clear()
    os.environ.update(request["env"])
    sys.argv = request["argv"]


def _rehearse():
    """Compiling SQL is much of what is left, and today's package does that once in a process."""
    import crawler

    if Path(crawler.__file__).is_relative_to(Path(__file__).parents[2]):
        with tempfile.TemporaryDirectory() as folder:
            for night in range(2):
                options = {"job": "job", "db": f"{folder}/job.db", "refresh": night > 0}
                crawler.run_tasks(lambda task: {"n": task.payload}, {"a": night}, **options)


if __name__ == "__main__":
    from crawler.cli.main import main

    for name in PRELOADED.split():
        with contextlib.suppress(ImportError):
            importlib.import_module(name)
    _rehearse()
    gc.freeze()
    if os.fork():  # a job that runs in the tests' process must not find it among its children
        os._exit(0)
    _serve()
    code = main()
    atexit._run_exitfuncs()
    sys.stderr.flush()
    os._exit(code)  # tidying up would copy every page of the memory that it shares
