from prices import discounted


def test_a_tenth_off():
    assert discounted(2000, 10) == 1800
