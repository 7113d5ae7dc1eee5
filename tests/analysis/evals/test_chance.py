import random
from itertools import combinations, product

import pytest

from mellow.analysis.evals.chance import Count, interval, p_value


@pytest.mark.parametrize(
    ("cases", "expected"),
    [
        ([(Count(0, 5), Count(5, 5))], 2 / 252),
        ([(Count(1, 1), Count(1, 1))], 1),
        ([(Count(0, 1), Count(1, 1))] * 5 + [(Count(1, 1), Count(0, 1))] * 2, 58 / 128),
        ([], 1),
    ],
)
def test_known_p_values(cases, expected):
    assert p_value(cases) == pytest.approx(expected)


def test_the_p_value_equals_a_count_of_every_shuffle():
    draw = random.Random(1)
    for _ in range(40):
        runs = [[draw.random() < 0.5 for _ in range(draw.randint(2, 5))] for _ in range(3)]
        cases = [(Count(one[0], 1), Count(sum(one[1:]), len(one) - 1)) for one in runs]
        shuffles = product(*(combinations(one, len(one) - 1) for one in runs))
        passes = [sum(map(sum, shuffle)) for shuffle in shuffles]
        seen = sum(after.passed for _, after in cases)
        tail = min(sum(n <= seen for n in passes), sum(n >= seen for n in passes))
        assert p_value(cases) == pytest.approx(min(1, 2 * tail / len(passes)))


def test_the_interval_is_wilsons():
    assert interval(9, 10) == pytest.approx((0.596, 0.982), abs=0.001)
    assert interval(0, 10) == pytest.approx((0, 0.278), abs=0.001)
