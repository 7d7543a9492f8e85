from datetime import datetime
from itertools import islice
from zoneinfo import ZoneInfo

import pytest

from agentmesh import ConfigError, Mesh
from agentmesh.node.schedules import firings
from agentmesh.settings import Schedule


def load(folder, cron):
    agent = 'agents.a = { type = "command", command = ["cat"] }'
    (folder / "mesh.toml").write_text(f'{agent}\n[[schedules]]\ncron = "{cron}"\nagent = "a"\ntext = "t"')
    return Mesh.from_toml(folder / "mesh.toml")


def next_two(cron, after, zone="Europe/Berlin"):
    schedule = Schedule(cron=cron, timezone=zone, agent="a", text="t")
    times = islice(firings(schedule, datetime.fromisoformat(after).timestamp()), 2)
    return [datetime.fromtimestamp(time, ZoneInfo(zone)).isoformat(" ", "minutes") for time in times]


@pytest.mark.parametrize(
    ("cron", "after", "first", "second"),
    [
        ("30 2 * * *", "2026-10-25 02:10+02:00", "2026-10-25 02:30+02:00", "2026-10-26 02:30+01:00"),
        ("30 2 * * *", "2026-10-25 02:10+01:00", "2026-10-26 02:30+01:00", "2026-10-27 02:30+01:00"),
        ("20,40 2,3 * * *", "2026-10-25 02:10+01:00", "2026-10-25 03:20+01:00", "2026-10-25 03:40+01:00"),
        ("30 * * * *", "2026-10-25 02:10+02:00", "2026-10-25 02:30+02:00", "2026-10-25 02:30+01:00"),
        ("30 * * * *", "2026-10-25 02:10+01:00", "2026-10-25 02:30+01:00", "2026-10-25 03:30+01:00"),
        ("30 2 * * *", "2026-03-29 01:10+01:00", "2026-03-29 03:00+02:00", "2026-03-30 02:30+02:00"),
    ],
)
def test_a_change_of_clocks_brings_no_firing_in_the_past(cron, after, first, second):
    assert next_two(cron, after) == [first, second]


@pytest.mark.parametrize(
    ("name", "first", "second"),
    [
        ("@hourly", "2026-06-10 13:00", "2026-06-10 14:00"),
        ("@daily", "2026-06-11 00:00", "2026-06-12 00:00"),
        (" @Midnight ", "2026-06-11 00:00", "2026-06-12 00:00"),
        ("@weekly", "2026-06-14 00:00", "2026-06-21 00:00"),
        ("@monthly", "2026-07-01 00:00", "2026-08-01 00:00"),
        ("@yearly", "2027-01-01 00:00", "2028-01-01 00:00"),
        ("@annually", "2027-01-01 00:00", "2028-01-01 00:00"),
    ],
)
def test_a_name_stands_for_its_times_in_the_schedules_zone(tmp_path, name, first, second):
    load(tmp_path, name)
    assert next_two(name, "2026-06-10 12:10+08:00", "Asia/Shanghai") == [f"{first}+08:00", f"{second}+08:00"]


@pytest.mark.parametrize("name", ["@reboot", "@every 5m", "@daily 9"])
def test_another_name_is_refused_with_those_that_exist(tmp_path, name):
    with pytest.raises(ConfigError, match=f"got '{name}' .the names are @hourly, @daily"):
        load(tmp_path, name)
