import re

from hypothesis import given
from hypothesis import strategies as st

from agentkit.results import truncate
from agentkit.results._budget import shares

LINES = "".join(f"line {n}\r\n" for n in range(2000))


@given(st.text("ab\n\r{}😀", max_size=400), st.integers(-3, 450))
def test_the_limit_always_holds_and_what_fits_is_untouched(text, limit):
    cut = truncate(text, limit)
    assert len(cut) <= max(limit, 0)
    assert (cut == text) == (len(text) <= max(limit, 0))


@given(st.integers(100, 5000))
def test_whole_lines_are_kept_at_both_ends_and_the_count_is_exact(limit):
    cut = truncate(LINES, limit)
    head, missing, tail = re.split(r"\[\.\.\. (\d+) characters cut \.\.\.\]\n", cut)
    assert head.endswith("\r\n")
    assert tail.startswith("line ")
    assert head + LINES[len(head) : len(head) + int(missing)] + tail == LINES
    assert len(cut) > limit - 20


def test_a_far_line_end_does_not_waste_the_budget():
    assert len(truncate("title\n" + "x" * 50_000 + "\nend", 2000)) > 1990


def test_a_small_limit_still_shows_that_text_is_missing():
    assert "cut]" in truncate(LINES, 20)
    assert truncate(LINES, 3) == "l…\n"


def test_small_results_stay_whole_and_large_ones_share_the_rest():
    assert shares([5000, 10, 0, 9000], 1010) == [500, 10, 0, 500]


@given(st.lists(st.integers(0, 1000)), st.integers(0, 3000))
def test_shares_are_fair_and_use_the_whole_budget(wanted, total):
    got = shares(wanted, total)
    assert sum(got) == min(total, sum(wanted))
    for share, want in zip(got, wanted, strict=True):
        assert share == want or max(got) - 1 <= share < want
