import pytest
from prediction import shortfalls


@pytest.mark.parametrize(
    ("errors", "missed"),
    [
        ([0.02, -0.09, -0.19], []),
        ([0.02, -0.11, 0.12], ["a median below 10%"]),
        ([0.02, 0.03, -0.21], ["a worst below 20%"]),
        ([-0.02, -0.03, -0.04], ["errors on both sides"]),
    ],
)
def test_the_verdict_names_each_part_of_the_target_that_is_missed(errors, missed):
    assert shortfalls(errors) == missed
