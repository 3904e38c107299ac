import pytest
from studyctl.spec.phrases import counted, joined, listed, quoted, shortened


@pytest.mark.parametrize(
    ("found", "expected"),
    [
        ([counted(n, "seed") for n in (0, 1, 1200)], ["0 seeds", "1 seed", "1,200 seeds"]),
        ([joined("abca"[:n]) for n in range(5)], ["", "a", "a and b", "a, b and c", "a, b and c"]),
        ([joined(range(n), 3) for n in (3, 4)], ["0, 1 and 2", "0, 1 and 2 more"]),
        ([listed(range(n), 3) for n in (3, 4)], ["0, 1, 2", "0, 1, 2 and 1 more"]),
        ([shortened("abcdef", n) for n in (6, 5)], ["abcdef", "abcd…"]),
        (shortened("abcdef", 5, tail=2), "ab…ef"),
        ([quoted("a\n"), quoted("a" * 99)], [r"'a\n'", f"'{'a' * 68}…"]),
    ],
)
def test_phrases(found, expected):
    assert found == expected
