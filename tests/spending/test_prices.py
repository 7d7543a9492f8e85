from decimal import Decimal

import pytest

from agentmesh import UsageError
from agentmesh.settings import Price
from agentmesh.spending.prices import priced
from agentmesh.turn import Figures

MILLION = {"input_tokens": 10**6, "output_tokens": 10**6}


@pytest.mark.parametrize(
    ("figures", "price", "dollars"),
    [
        (MILLION | {"cost": 9, "model": "gpt-4o"}, Price(input=0.2, output=0.6), "0.8"),
        (MILLION | {"cached_tokens": 500_000}, Price(input=0.2, output=0.6, cached=0.02), "0.71"),
        (MILLION, Price(input=0, output=0), "0"),
        (MILLION | {"cost": 9, "model": "gpt-4o"}, None, "9"),
        (MILLION | {"model": "gpt-4o"}, None, "12.5"),
        (MILLION | {"model": "openai/gpt-4o", "cached_tokens": 10**6}, None, "11.25"),
        ({"cost": Decimal("0.000000001")}, Price(input=1, output=1), "0.000000001"),
        (MILLION | {"model": "a model of my own"}, None, None),
        (MILLION, None, None),
        ({"model": "gpt-4o"}, Price(input=1, output=1), None),
    ],
)
def test_the_owners_price_comes_first_then_the_hosts_figure_then_the_table(figures, price, dollars):
    assert priced(Figures(**figures), price).nanos == (dollars and Decimal(dollars) * 10**9)


@pytest.mark.parametrize("name", ["input_tokens", "output_tokens", "cached_tokens", "cost"])
@pytest.mark.parametrize("value", [-1, float("inf"), float("nan"), Decimal("NaN"), "12", True, 10**30, [1]])
def test_a_bad_figure_is_refused_by_name(name, value):
    with pytest.raises(UsageError, match=f"spend: {name}: expected"):
        priced(Figures(**{name: value}), None)
