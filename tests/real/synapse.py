"""A real Matrix homeserver on loopback, and its users."""

import hashlib
import hmac
import itertools
import json
import secrets
import subprocess
from contextlib import contextmanager, suppress
from urllib.parse import quote

import httpx

from tests.real.cache import CACHE, require
from tests.servers import free_port
from tests.waiting import until_blocking

PYTHON = CACHE / "synapse-1.163.2" / "bin" / "python"
MAX_UPLOAD = 2**20
_SECRET = "a-secret-for-this-test"
_PLENTY = {"per_second": 1000, "burst_count": 1000}
_UNIQUE = itertools.count()


class User:
    """A person with a client."""

    def __init__(self, http, id, token):
        self.http, self.id, self.token = http, id, token
        self.name = id[1:].partition(":")[0]

    def request(self, method, path, **options):
        path = path if path.startswith("/") else f"/_matrix/client/v3/{path}"
        response = self.http.request(
            method, path, headers={"authorization": f"Bearer {self.token}"}, **options
        )
        assert response.status_code == 200, response.text
        return response

    def call(self, method, path, body=None, **query):
        content = None if body is None else json.dumps(body)
        return self.request(method, path, content=content, params=query).json()

    def room(self, *members, invite=(), **options):
        """A new room, in which anyone's "@room" pings."""
        wish = {
            "invite": [user.id for user in (*members, *invite)],
            "power_level_content_override": {"notifications": {"room": 0}},
        }
        room = self.call("POST", "createRoom", wish | options)["room_id"]
        for member in members:
            member.call("POST", f"rooms/{room}/join", {})
        return room

    def members(self, room):
        return set(self.call("GET", f"rooms/{room}/joined_members")["joined"])

    def send(self, room, content, type="m.room.message"):
        return self.call("PUT", f"rooms/{room}/send/{type}/{secrets.token_hex()}", content)["event_id"]

    def say(self, room, text, *, to=None, reply_to=None, thread=None, **more):
        """As Element does: a mention is a display name in the body, and a link in the HTML."""
        content = {"msgtype": "m.text", "body": text, "m.mentions": {}}
        if to:
            content |= {
                "body": f"The Bot: {text}",
                "format": "org.matrix.custom.html",
                "formatted_body": f'<a href="https://matrix.to/#/{to.id}">The Bot</a>: {text}',
                "m.mentions": {"user_ids": [to.id]},
            }
        if reply_to:
            content["m.relates_to"] = {"m.in_reply_to": {"event_id": reply_to}}
            content["m.mentions"] = {"user_ids": [self.event(room, reply_to)["sender"]]}
        if thread:
            content["m.relates_to"] = {"rel_type": "m.thread", "event_id": thread}
        return self.send(room, content | more)

    def send_file(self, room, name, data, **more):
        url = self.request("POST", "/_matrix/media/v3/upload", content=data).json()["content_uri"]
        return self.send(room, {"msgtype": "m.file", "body": name, "filename": name, "url": url} | more)

    def download(self, content):
        return self.request(
            "GET", content["url"].replace("mxc://", "/_matrix/client/v1/media/download/")
        ).content

    def event(self, room, id):
        return self.call("GET", f"rooms/{room}/event/{quote(id)}")

    def sync(self, since=None, timeout=0, **rooms):
        nothing = {"not_types": ["*"]}
        wanted = {
            "presence": nothing,
            "room": {"timeline": {"limit": 100 if since else 1}, "state": nothing} | rooms,
        }
        # Synapse repeats its answer to a request that it has just seen.
        query = {"since": since, "timeout": timeout} if since else {"timeout": next(_UNIQUE)}
        return self.call("GET", "sync", filter=json.dumps(wanted), **query)

    def was_pinged_by(self, id):
        pings = self.call("GET", "notifications", only="highlight")["notifications"]
        return id in [ping["event"]["event_id"] for ping in pings]


class Timeline:
    """What some senders post in a room from now on, as a user sees it."""

    def __init__(self, user, room, *senders):
        self.user, self.room, self.events = user, room, []
        self._senders = [sender.id for sender in senders]
        self._since = user.sync(rooms=[])["next_batch"]

    def poll(self):
        batch = self.user.sync(self._since, 1000, rooms=[self.room])
        news = batch.get("rooms", {}).get("join", {}).get(self.room, {}).get("timeline", {})
        self._since = batch["next_batch"]
        self.events += [
            e for e in news.get("events", ()) if e["sender"] in self._senders and "state_key" not in e
        ]
        return self.events

    @property
    def texts(self):
        return [event["content"].get("body", "") for event in self.events]


class Synapse:
    def __init__(self, http, url):
        self.http, self.url = http, url

    def user(self, name, *, admin=False):
        path, name = "/_synapse/admin/v1/register", f"{name}{secrets.token_hex(3)}"
        nonce = self.http.get(path).json()["nonce"]
        signed = "\0".join([nonce, name, "password", "admin" if admin else "notadmin"])
        mac = hmac.new(_SECRET.encode(), signed.encode(), hashlib.sha1).hexdigest()
        wish = {"nonce": nonce, "username": name, "password": "password", "admin": admin, "mac": mac}
        account = self.http.post(path, json=wish).raise_for_status().json()
        return User(self.http, account["user_id"], account["access_token"])

    def is_up(self):
        with suppress(httpx.TransportError):
            return self.http.get("/health").is_success
        return False


@contextmanager
def running_synapse(folder):
    require(PYTHON.parents[1] / "installed", "needs Synapse: run scripts/install-synapse")
    port, log = free_port(), folder / "synapse.log"
    listener = {
        "port": port,
        "bind_addresses": ["127.0.0.1"],
        "type": "http",
        "resources": [{"names": ["client"]}],
    }
    (folder / "logging.yaml").write_text(
        json.dumps(
            {
                "version": 1,
                "handlers": {"all": {"class": "logging.StreamHandler"}},
                "root": {"level": "WARNING", "handlers": ["all"]},
            }
        )
    )
    config = {
        "server_name": "localhost",
        "listeners": [listener],
        "database": {"name": "sqlite3", "args": {"database": ":memory:"}},
        "log_config": str(folder / "logging.yaml"),
        "media_store_path": str(folder / "media"),
        "max_upload_size": MAX_UPLOAD,
        "signing_key": f"ed25519 test {'A' * 43}",
        "registration_shared_secret": _SECRET,
        "macaroon_secret_key": _SECRET,
        "bcrypt_rounds": 4,
        "report_stats": False,
        "presence": {"enabled": False},
        "trusted_key_servers": [],
        "federation_domain_whitelist": [],
        **dict.fromkeys(["rc_message", "rc_room_creation", "rc_joins_per_room"], _PLENTY),
        "rc_joins": {"local": _PLENTY},
        "rc_invites": dict.fromkeys(["per_room", "per_user", "per_issuer"], _PLENTY),
    }
    (folder / "synapse.yaml").write_text(json.dumps(config))
    command, url = [PYTHON, "-m", "synapse.app.homeserver", "-c", "synapse.yaml"], f"http://127.0.0.1:{port}"
    with (
        log.open("wb") as output,
        subprocess.Popen(command, cwd=folder, stdout=output, stderr=output) as process,
        httpx.Client(base_url=url, trust_env=False, timeout=120) as http,
    ):
        try:
            synapse = Synapse(http, url)
            until_blocking(lambda: synapse.is_up() or process.poll() is not None, 600)
            assert process.poll() is None, log.read_text()
            yield synapse
        finally:
            process.kill()
