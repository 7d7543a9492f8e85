"""NATS keys and JWTs, as `nsc` would make them."""

import base64
import json
import os
import time

import nkeys


def new_key(prefix=nkeys.PREFIX_BYTE_USER):
    return nkeys.from_seed(bytearray(nkeys.encode_seed(os.urandom(32), prefix)))


def public(key):
    return key.public_key.decode()


def seed(key):
    return bytes(key.seed).decode()


def jwt(kind, subject, issuer, **claims):
    def encoded(data):
        return base64.urlsafe_b64encode(data).rstrip(b"=")

    header = {"typ": "JWT", "alg": "ed25519-nkey"}
    body = {"iat": int(time.time()), "iss": public(issuer), "sub": public(subject)}
    body["nats"] = {"type": kind, "version": 2, **claims}
    signed = b".".join(encoded(json.dumps(part).encode()) for part in (header, body))
    return (signed + b"." + encoded(issuer.sign(signed))).decode()


def operator_and_user(creds, **plan):
    """Writes a user's creds file, and returns the configuration of a server that knows its account."""
    operator, user = new_key(nkeys.PREFIX_BYTE_OPERATOR), new_key()
    account, system = new_key(nkeys.PREFIX_BYTE_ACCOUNT), new_key(nkeys.PREFIX_BYTE_ACCOUNT)
    traffic = dict.fromkeys(["subs", "data", "payload"], -1)
    storage = dict.fromkeys(["disk_storage", "mem_storage", "streams", "consumer"], -1)
    limits = traffic | {"conn": -1} | ({} if "tiered_limits" in plan else storage) | plan
    creds.write_text(
        f"-----BEGIN NATS USER JWT-----\n{jwt('user', user, account, **traffic)}\n"
        "------END NATS USER JWT------\n\n"
        f"-----BEGIN USER NKEY SEED-----\n{seed(user)}\n------END USER NKEY SEED------\n"
    )
    return {
        "operator": jwt("operator", operator, operator),
        "system_account": public(system),
        "resolver": "MEMORY",
        "resolver_preload": {
            public(account): jwt("account", account, operator, limits=limits),
            public(system): jwt("account", system, operator),
        },
    }
