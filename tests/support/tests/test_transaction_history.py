"""The checker of transactions must be able to fail."""

import pytest

from support.history import Entry, History
from support.transaction_history import TransactionHistory, check_transactions

A, B = ("a", 0), ("b", 0)


@pytest.mark.parametrize(
    ("committed", "read", "compacted", "expected"),
    [
        (True, [A, B], False, set()),
        (None, [A, B], False, set()),
        (None, [], False, set()),
        (False, [], False, set()),
        (False, [B], False, {"aborted read"}),
        (None, [A], False, {"torn"}),
        (True, [], False, {"lost"}),
        (True, [A], True, {"wrong state"}),
        (True, [A, A, B], False, {"read backwards"}),
    ],
)
def test_it_finds_each_kind_of_violation(committed, read, compacted, expected):
    history = TransactionHistory({A: History(), B: History(compacted=compacted)})
    attempt = history.begin("ann")
    attempt.committed = committed
    for partition, each in history.partitions.items():
        write = history.write(attempt, partition, b"k")
        each.reads["eve"] = [Entry(0, write.id, write.key, write.value)] * read.count(partition)
    assert {violation.kind for violation in check_transactions(history)} == expected
