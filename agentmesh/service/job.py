"""What a service runs, and what it will lack of the shell that installs it."""

from __future__ import annotations

import math
import os
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import attrs

from agentmesh import values
from agentmesh.config.env_file import EnvFile, is_inherited
from agentmesh.config.model import Config
from agentmesh.config.source import read_toml
from agentmesh.config.variables import names_in
from agentmesh.errors import UsageError

# After the turns' grace, the last replies go out, and the agents' programs and the NATS server end.
_TIME_TO_CLOSE = 40
# All that is taken from the shell. These say where things are, and hold no secret.
_SEARCH_PATHS = ("PATH", "PYTHONPATH")
_PLACES = (
    *("HERMES_HOME", "OPENCLAW_HOME", "OPENCLAW_STATE_DIR", "OPENCLAW_CONFIG_PATH"),
    *("CODEX_HOME", "CLAUDE_CONFIG_DIR", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME"),
    *("SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS"),
)
_SETTINGS = ("AGENTMESH_NATS_SERVER", "SSL_CERT_DIR", "OPENCLAW_PROFILE", "LANG", "LC_ALL", "TZ")
# The manager sets these itself.
_OF_ANY_LOGIN = frozenset({"USER", "LOGNAME", "SHELL"})
# Libraries and agents' programs read these without a word in mesh.toml.
_READ_UNASKED = re.compile(r"^(https?|all|no)_proxy$|^OTEL_|_API_KEY$", re.IGNORECASE)


@attrs.frozen(kw_only=True)
class Job:
    """One ``agentmesh up``, in terms that suit any service manager."""

    config: Path
    #: The program and the arguments that stand for ``agentmesh``.
    program: Sequence[str]
    only: Sequence[str]
    environment: Mapping[str, str]
    stop_timeout: int

    @classmethod
    def of(cls, config: Config, only: Sequence[str] | None) -> Job:
        assert config.path is not None
        job = cls(
            config=config.path,
            # Not resolved: the link's place names the virtual environment.
            # -P keeps the mesh's own files from standing in for modules.
            program=(sys.executable, "-P", "-m", "agentmesh"),
            only=only or (),
            environment={n: value for n, value in _from_shell() if n not in config.secret_variables},
            stop_timeout=math.ceil(config.mesh.shutdown_grace) + _TIME_TO_CLOSE,
        )
        for text in (*job.command, *job.environment.values()):
            if re.search(r"[\x00-\x1f\x7f\ud800-\udfff]", text):
                raise UsageError(
                    f"{text!r} holds a control code or is not UTF-8, which a service's file can't hold. "
                    "Rename it."
                )
        return job

    @property
    def command(self) -> list[str]:
        only = [f"--only={','.join(self.only)}"] if self.only else []
        return [*self.program, "up", str(self.config), *only]


def _from_shell() -> Iterator[tuple[str, str]]:
    yield "HOME", str(Path.home())
    for name in (*_SEARCH_PATHS, *_PLACES, *_SETTINGS):
        if not is_inherited(name) or not (value := os.environ[name]):
            continue
        if name in _SEARCH_PATHS:
            # A relative entry would find programs among the mesh's files.
            value = os.pathsep.join(dict.fromkeys(filter(os.path.isabs, value.split(os.pathsep))))
        elif name in _PLACES or (name == "AGENTMESH_NATS_SERVER" and os.sep in value):
            value = str(values.user_path(value).absolute())
        yield name, value


def left_behind(job: Job, config: Config) -> Iterator[str]:
    """A warning for the variables that this shell gives the mesh, and the service won't."""
    env, document = EnvFile.beside(job.config), read_toml(job.config)
    for section, entries in (("agents", config.agents), ("channels", config.channels)):
        document[section] = [document[section][name] for name, entry in entries.items() if entry.connector]
    shell = {name for name in os.environ if is_inherited(name)} - _OF_ANY_LOGIN - job.environment.keys()
    named = names_in(document)
    for name in sorted(shell & named):
        if name not in env.values:
            yield f"{job.config.name} uses {name}, which only this shell has. Add it to {env.path}."
        elif env.values[name] != os.environ[name]:
            yield f"{name} differs between this shell and {env.path}. The service takes the file's."
    if others := sorted(filter(_READ_UNASKED.search, shell - named - env.values.keys())):
        yield (
            f"The service won't have this shell's {', '.join(others)}. Add what it needs to {env.path}, "
            "and name a key in the `env` of the agent that reads it."
        )
