"""The processes that fit one model together, each on its own rows.

All must call the same collectives in the same order, so every branch that does not raise must
depend on all the rows, not on the local ones. An ordinary fit is the case of one process.
"""

from gbdt_sk._peers.collectives import ALONE, Peers, RowPartition, as_keys, from_keys, select_keys
