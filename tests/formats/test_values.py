import contextlib
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from marea.formats import values
from marea.model.errors import InputError
from marea.model.units import DAY, GIB, HOUR, KIB, MIB


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("5", 300),
        ("1:30", 90),
        ("3:0:0", 3 * HOUR),
        ("2-3", 2 * DAY + 3 * HOUR),
        ("0-00:30", 1800),
        ("5-30:30:30", 5 * DAY + 30 * HOUR + 1830),
        ("35:45.5", 2145.5),
        (" 1h30m ", 5400),
        ("1.5 Hours", 5400),
        ("Unlimited", math.inf),
        ("-1", math.inf),
    ],
)
def test_a_duration_is_read_as_slurm_reads_it(text, seconds):
    assert values.parse_duration(text) == seconds


@pytest.mark.parametrize("text", ["", "1.30", "1,5h", "1:2:3:4", "-5", "1h30", "2 years", "9" * 99])
def test_a_doubtful_duration_is_refused(text):
    with pytest.raises(InputError, match="cannot read the duration"):
        values.parse_duration(text)


@pytest.mark.parametrize(
    ("text", "size"),
    [
        ("4000", 4000 * MIB),
        ("2g", 2 * GIB),
        ("48GB", 48 * GIB),
        ("1.5 GiB", 1536 * MIB),
        ("8k", 8 * KIB),
    ],
)
def test_sizes_are_in_powers_of_1024(text, size):
    assert values.parse_memory(text) == size


@pytest.mark.parametrize("text", ["", "1,5G", "-1G", "4 cores", "99999999999P"])
def test_a_doubtful_size_is_refused(text):
    with pytest.raises(InputError, match="cannot read the size"):
        values.parse_memory(text)


def test_a_host_list_keeps_its_order_and_drops_repeats():
    names = values.expand_hosts("login, r[1-2]n[08-09] login")
    assert names == ("login", "r1n08", "r1n09", "r2n08", "r2n09")


@pytest.mark.parametrize("text", ["", "cn[1-", "cn[3-1]", "cn[a-c]", "@group", "a!b", "cn[[1]]"])
def test_a_broken_host_list_is_refused(text):
    with pytest.raises(InputError, match="cannot read the host list"):
        values.expand_hosts(text)


@pytest.mark.parametrize(
    "text", ["n[1-999999999]", "a[1-2000]b[1-2000]", "a[1-600000],b[1-600000]"]
)
def test_a_huge_host_list_is_refused_before_it_is_expanded(text):
    with pytest.raises(InputError, match="over 1,000,000 names"):
        values.expand_hosts(text)


@given(st.sets(st.tuples(st.sampled_from(["cn", "gpu-"]), st.integers(0, 120)), min_size=1))
def test_folding_hosts_and_expanding_them_gives_the_same_names(pairs):
    names = {f"{prefix}{number:02}" for prefix, number in pairs}
    assert set(values.expand_hosts(values.fold_hosts(names))) == names


@given(st.text("019:-.,[] ghmn²", max_size=10))
def test_any_text_is_read_or_refused_as_bad_input(text):
    for parse in (
        values.parse_duration,
        values.parse_memory,
        values.parse_gpus,
        values.expand_hosts,
    ):
        with contextlib.suppress(InputError):
            assert parse(text) is not None
