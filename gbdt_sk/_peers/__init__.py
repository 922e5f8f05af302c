"""The processes that fit one model together, each on its own rows.

All run the same learner, and call the same collectives in the same order. So whatever decides a
branch, an error aside, must come from all the rows. A plain fit is the case of one process.
"""

from gbdt_sk._peers.collectives import ALONE, Peers
from gbdt_sk._peers.row_partition import RowPartition
from gbdt_sk._peers.selection import as_keys, from_keys, select_keys
