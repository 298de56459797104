"""The id index, beside a dict."""

import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from srda.learning.index import Index
from srda.learning.standing import Standing
from srda.store.tables import Row, table_of

# Zero bytes at either end, and long shared beginnings, are what NumPy's strings could confuse.
KEYS = [bytes([a, *[0] * 14, b]) for a in (0, 1, 128, 255) for b in (0, 1, 2, 32, 200, 255)]
keys = st.sampled_from(KEYS)
labels, times = st.sampled_from([None, "a", "b", "é"]), st.integers(-1, 2**62)
digests, rows = st.sampled_from([None, *KEYS[1:]]), st.none() | st.integers(0, 2**40)
standings = st.builds(Standing, labels, times, labels, times, times, digests, st.booleans(), rows)


@given(st.lists(st.tuples(st.lists(st.tuples(keys, standings)), st.sets(keys, max_size=2))))
def test_it_holds_the_last_standing_of_every_key_that_was_not_dropped(steps):
    index, wanted = Index(), {}
    for entered, dropped in steps:
        table = table_of([Row(None), *(Row(key, **each._asdict()) for key, each in entered)])
        index.replay(table)
        index.drop(dropped)
        wanted = {key: each for key, each in (wanted | dict(entered)).items() if key not in dropped}
        assert index.get(KEYS) == wanted
        with_a = {k: each for k, each in wanted.items() if each.digest and "a" in each[:3:2]}
        assert dict(index.having(["a", "never seen"])) == with_a
        met = index.first_met(pa.chunked_array([KEYS, KEYS[:1]])).tolist()
        assert met == [False, *(key not in wanted for key in KEYS[1:]), False]
