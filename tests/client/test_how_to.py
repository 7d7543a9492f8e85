"""The scripts, the notebook and the web apps of "Use it from Python", run as the page has them."""

import os
import re
import socket
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import pytest

from tests.commands import Command, run
from tests.test_docs import ROOT
from tests.waiting import until_blocking

PAGE = (ROOT / "docs/how-to/use-from-python.md").read_text()


def code_under(heading):
    section = re.split(
        r"^#+ ", re.split(rf"^#+ {heading}\n", PAGE, flags=re.MULTILINE)[1], flags=re.MULTILINE
    )[0]
    return re.findall(r"^```python\n(.*?)^```", section, re.MULTILINE | re.DOTALL)


def promised(code):
    return re.findall(r"print\(.*\)  # (.*)", code)


@pytest.mark.parametrize("heading", ["A script", "A value in place of text", "Threads"])
def test_a_script_prints_what_the_page_says_and_nothing_else(heading, tmp_path):
    (code,) = code_under(heading)
    ran = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True)
    assert (ran.stdout.splitlines(), ran.stderr, ran.returncode) == (promised(code), "", 0)


def test_importing_agentmesh_loads_no_front_door_and_no_runtime():
    loaded = run(sys.executable, "-c", "import sys, agentmesh; print(*sys.modules)").split()
    heavy = ("agentmesh.", "a2a", "pydantic", "msgspec", "starlette", "opentelemetry", "nats")
    assert [name for name in loaded if name.startswith(heavy)] == []


@pytest.mark.slow
def test_the_notebook_runs_in_a_real_kernel(tmp_path, monkeypatch):
    import nbclient
    from nbformat import v4

    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    cells = code_under("A notebook")
    notebook = v4.new_notebook(cells=[v4.new_code_cell(code) for code in cells])
    nbclient.execute(notebook, cwd=str(tmp_path), timeout=120, startup_timeout=120)
    printed = [output for cell in notebook.cells for output in cell.outputs if output.output_type == "stream"]
    assert {output.name for output in printed} == {"stdout"}
    assert "".join(output.text for output in printed).splitlines()[-1:] == promised(cells[1])


@contextmanager
def uvicorn(code, folder, workers):
    """Yields a way to post to the app, and a way to read its log."""
    (folder / "app.py").write_text(code)
    with socket.create_server(("127.0.0.1", 0)) as listener, (log := folder / "log").open("w") as output:
        command = [
            sys.executable,
            "-m",
            "uvicorn",
            "app:app",
            f"--fd={listener.fileno()}",
            f"--workers={workers}",
        ]
        command.append("--timeout-worker-healthcheck=120")
        server = subprocess.Popen(
            command, cwd=folder, stdout=output, stderr=output, pass_fds=[listener.fileno()]
        )
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/odes?subject=spring&user=ann"
        try:
            yield (lambda: httpx.post(url, timeout=120, trust_env=False).json()), log.read_text
        finally:
            server.terminate()
            with suppress(subprocess.TimeoutExpired):
                server.wait(60)
            server.kill()


ODE = {"status": "completed", "text": "An ode to spring"}


@pytest.mark.slow
def test_the_web_app_answers_and_stops_cleanly(tmp_path):
    with uvicorn(*code_under("A web app"), tmp_path, 1) as (post, log):
        assert post() == ODE
    assert "Application shutdown complete" in log() and "Traceback" not in log()


@pytest.mark.slow
@pytest.mark.parametrize("state", ['state_dir="state"', ""])
def test_a_second_worker_says_what_to_do(tmp_path, state):
    (code,) = code_under("A web app")
    with uvicorn(code.replace('state_dir="state"', state), tmp_path, 2) as (_, log):
        until_blocking(lambda: "run `agentmesh up` once" in log(), 120)


@pytest.mark.slow
def test_workers_that_connect_share_one_mesh(tmp_path):
    agent = 'type = "command"\ncommand = ["echo", "An ode to spring"]'
    (tmp_path / "mesh.toml").write_text(f'[http]\nlisten = "127.0.0.1:0"\n[agents.poet]\n{agent}')
    with (
        Command(Path(sys.executable).with_name("agentmesh"), tmp_path, None).up("mesh.toml"),
        uvicorn(*code_under("Several workers"), tmp_path, 2) as (post, log),
    ):
        until_blocking(lambda: log().count("Application startup complete") == 2, 120)
        assert [post() for _ in range(4)] == [ODE] * 4
