"""The real Hermes that scripts/install-hermes installs, and homes that point it at a scripted model."""

import json
import os
from pathlib import Path

from tests.real.cache import CACHE, require

VENV = CACHE / "hermes"

# Hermes makes no model call that a test did not cause, and downloads nothing.
QUIET = {
    "agent": {"api_max_retries": 1, "environment_probe": False},
    "approvals": {"mode": "manual"},
    "auxiliary": {"title_generation": {"enabled": False}},
    "memory": {"nudge_interval": 0},
    "skills": {"creation_nudge_interval": 0},
    "curator": {"enabled": False},
    "lsp": {"enabled": False},
    "model_catalog": {"enabled": False},
    "onboarding": {"profile_build": "off"},
    "security": {"allow_lazy_installs": False, "tirith_enabled": False},
}


def hermes_command():
    """The ``command`` key for the installed Hermes. Skips or fails the test if there is none."""
    require(VENV / "installed", "Hermes is not installed: run scripts/install-hermes")
    return [str(VENV / "bin" / "hermes")]


def make_home(folder, model_url, config=None):
    """Makes a HERMES_HOME. With no URL it has no model. ``config`` is merged into its config.yaml."""
    model = {
        "provider": "custom",
        "default": "scripted",
        "base_url": model_url,
        "api_key": "x",
        "context_length": 200_000,
        "supports_vision": True,
    }
    home = Path(folder)
    home.mkdir(parents=True, exist_ok=True)
    settings = _merged(QUIET | ({"model": model} if model_url else {}), config or {})
    (home / "config.yaml").write_text(json.dumps(settings, indent=2))  # JSON is YAML.
    variables = "HERMES_DISABLE_LAZY_INSTALLS=1\nAWS_EC2_METADATA_DISABLED=true\n"
    # Hermes reads the authorities a dozen times at each start, and scripts/test names a file with only one.
    if authorities := os.environ.get("SSL_CERT_FILE"):
        variables += f"SSL_CERT_FILE={authorities}\n"
    (home / ".env").write_text(variables)
    # The update check has no switch, but trusts a result from the future.
    (home / ".update_check").write_text(json.dumps({"ts": 10**11, "behind": 0, "rev": None, "ver": "0.19.0"}))
    return home


def hermes_keys(home):
    """The keys of a ``hermes-acp`` or ``hermes-cli`` agent. HOME keeps Hermes out of the user's files."""
    return {"command": hermes_command(), "home": home, "env": {"HOME": str(home)}}


def _merged(base, extra):
    both = {
        key for key, value in extra.items() if isinstance(value, dict) and isinstance(base.get(key), dict)
    }
    return base | extra | {key: _merged(base[key], extra[key]) for key in both}
