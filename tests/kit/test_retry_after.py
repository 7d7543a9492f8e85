import time
from email.utils import formatdate

import httpx
import pytest

from agentmesh.kit.http import retry_after

NOON = "Sun, 06 Nov 1994 12:00:00 GMT"


@pytest.mark.parametrize(
    ("value", "seconds"),
    [
        ("120", 120),
        (" 1.5 ", 1.5),
        ("9" * 400, 365 * 86400),
        ("Sun, 06 Nov 1994 12:01:30 GMT", 90),
        ("Sunday, 06-Nov-94 12:01:30 GMT", 90),
        ("Sun Nov  6 12:01:30 1994", 90),
        ("Sun, 06 Nov 1994 11:00:00 GMT", 0),
        *((value, None) for value in ("", "-1", "nan", "inf", "soon", "Sun, 99 Nov 1994 12:00:00 GMT")),
    ],
)
def test_retry_after_is_seconds_or_a_date_by_the_servers_clock(value, seconds):
    assert retry_after(httpx.Headers({"Retry-After": value, "Date": NOON})) == seconds


def test_a_server_that_names_no_time_of_its_own_is_read_by_ours():
    headers = httpx.Headers({"Retry-After": formatdate(time.time() + 86400, usegmt=True)})
    assert 80_000 < retry_after(headers) <= 86400
