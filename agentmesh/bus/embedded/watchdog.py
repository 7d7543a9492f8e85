"""Runs nats-server for as long as standard input stays open: ``watchdog.py LOG COMMAND...``.

The mesh holds the other end of that pipe, so the server ends however the mesh does, kill -9 included.
PR_SET_PDEATHSIG would exist only on Linux, and fires as soon as the spawning thread ends.
This file runs as a script, on the standard library alone.
"""

import os
import re
import runpy
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

STOP_GRACE = 5.0
LOG_LIMIT = 1_000_000
#: Our exit status when the server could not write.
WRITE_FAILED = 74

# After such a line the server runs on and stores nothing. Anchored, since other lines quote clients.
_WRITE_FAILURE = re.compile(
    rb"\[\d+\] \S+ \S+ \[ERR\] (JetStream|Filestore) .*"
    rb"([Cc]ritical write error|no space left|quota exceeded|out of .*resources)"
)


def stop_at_end_of_input(server: "subprocess.Popen[bytes]", stopping: threading.Event) -> None:
    os.read(0, 1)
    stopping.set()
    server.send_signal(signal.SIGINT)
    try:
        server.wait(STOP_GRACE)
    except subprocess.TimeoutExpired:
        server.kill()


def keep(log_path: str, *command: str) -> int:
    os.umask(0o077)
    log = os.open(log_path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
    # close_fds=False hands on the store's lock, which then lasts as long as the server does.
    server = subprocess.Popen(
        command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, close_fds=False
    )
    stopping, write_failed = threading.Event(), False
    threading.Thread(target=stop_at_end_of_input, args=(server, stopping), daemon=True).start()
    assert server.stdout is not None
    for line in server.stdout:
        if _WRITE_FAILURE.match(line):
            write_failed = True
            server.kill()  # In good order it would rewrite its indexes, on a disk that takes nothing.
        try:
            if os.fstat(log).st_size > LOG_LIMIT:
                os.ftruncate(log, 0)
            os.write(log, line)
        except OSError:
            continue  # A full disk may cost the log, but not the server.
    status = server.wait()
    if write_failed:
        return WRITE_FAILED
    if stopping.is_set():
        with suppress(OSError):
            runpy.run_path(str(Path(__file__).with_name("checksums.py")))["record"](Path(log_path).parent)
    return status if status >= 0 else 128 - status


if __name__ == "__main__":
    sys.exit(keep(*sys.argv[1:]))
