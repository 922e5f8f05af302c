"""What the kernels need of a forest to find its Shapley values.

A *player*, as in Shapley's game, is a column or a group of inputs that shares credit. For each
player on a leaf's path, let z be the share of the cover that follows the player's splits on it,
and o be 1 if the row does, else 0. With f = z + t (o - z), the leaf gives player i its value times
the integral over t in [0, 1] of (o_i - z_i) / f_i times the product of all the f. That is a
polynomial, which Gauss's rule integrates exactly with half as many points as the path has players.

So one walk serves all leaves. Going down, it keeps the product. Coming up, it credits an edge's
player with the sum over the leaves below, times the edge's *slope*: its change to (o - z) / f.
Two players' interaction is the same with two slopes.
"""

import functools
from typing import Any

import numpy as np

from gbdt_sk._backends.layout import Edge, Explanation, Prediction
from gbdt_sk._backends.structs import Arrays
from gbdt_sk._model.forest import LEAF, Forest
from gbdt_sk._utils import AnyArray, FloatArray, Int32Array, Int64Array

# Groups of trees are summed apart, so that few rows still fill a GPU. The bits depend on this.
_GROUPS = 16
_NEWTON_STEPS = 8


class Paths:
    """Each node's edge from its parent, with its share of the cover, and the expected values."""

    def __init__(self, forest: Forest, player_of_feature: Int64Array) -> None:
        n_nodes = len(forest.feature)
        splits = np.flatnonzero(forest.feature != LEAF)
        # Only the players that have a split get sums.
        split_players = player_of_feature[forest.feature[splits]]
        self.players, of_split = np.unique(split_players, return_inverse=True)
        parents, players = np.full(n_nodes, -1), np.full(n_nodes, -1)
        shares, left = np.ones(n_nodes), forest.left_children()[splits]
        cover = forest.cover[left] + forest.cover[left + 1]
        for children in (left, left + 1):
            parents[children], players[children] = splits, of_split
            halves = np.full(len(splits), 0.5)
            shares[children] = np.divide(forest.cover[children], cover, halves, where=cover > 0)
        earlier = _last_of_same_player(parents, players)

        # Each array's last item stands for no node.
        depths, n_distinct, places = np.zeros((3, n_nodes + 1), np.int32)
        of_player, of_path = np.ones((2, n_nodes + 1))
        for depth, nodes in enumerate(forest.nodes_by_depth()):
            depths[nodes] = depth
            n_distinct[nodes] = n_distinct[parents[nodes]] + (depth > 0) * (earlier[nodes] < 0)
            places[nodes] = np.where(
                earlier[nodes] < 0, n_distinct[nodes] - 1, places[earlier[nodes]]
            )
            of_player[nodes] = of_player[earlier[nodes]] * shares[nodes]
            of_path[nodes] = of_path[parents[nodes]] * shares[nodes]
        self._edges = edges = np.zeros(n_nodes, Edge.dtype)
        edges["parent"], edges["player"], edges["share"] = parents, players, shares
        edges["earlier_depth"], edges["earlier_share"] = depths[earlier], of_player[earlier]
        self._n_points = (np.maximum.reduceat(n_distinct, forest.roots()) + 1) // 2
        self._n_depths, self.max_players = int(depths.max()) + 1, int(n_distinct.max())
        self._depths, self._places = depths, places
        self.n_groups = min(max(_GROUPS // forest.n_outputs, 1), forest.n_rounds)
        outputs = np.repeat(np.arange(len(forest.tree_sizes)) % forest.n_outputs, forest.tree_sizes)
        of_leaves = np.where(forest.feature == LEAF, forest.value * of_path[:-1], 0.0)
        self.expected_values = forest.base_scores + np.bincount(outputs, of_leaves)

    def players_on_paths(self, nodes: slice) -> tuple[Int32Array, Int32Array]:
        """For the nodes of whole trees, number the players on each path as they first come.

        Return the number of each split's player, and [node][number] the players.
        """
        edges, depths, places = self._edges[nodes], self._depths[nodes], self._places[nodes]
        of_splits = np.zeros(len(edges), np.int32)
        players = np.zeros((len(edges), max(int(places.max()) + 1, 1)), np.int32)
        by_depth = np.split(np.argsort(depths, kind="stable"), np.bincount(depths).cumsum())
        for children in by_depth[1:]:
            parents = edges["parent"][children] - nodes.start
            of_splits[parents], players[children] = places[children], players[parents]
            players[children, places[children]] = edges["player"][children]
        return of_splits, players

    def edges_given(self, player: int) -> AnyArray:
        """Return the edges of the game in which nothing counts until this player is known."""
        edges = self._edges.copy()
        is_own = edges["player"] == np.searchsorted(self.players, player)
        edges["share"][is_own] = edges["earlier_share"][is_own & (edges["earlier_depth"] > 0)] = 0.0
        return edges

    def describe(self, xp: Arrays, prediction: Prediction, with_pairs: bool) -> Explanation:
        n_players = len(self.players)
        max_points = max(int(self._n_points.max()), 1)
        rules = np.concatenate([_gauss_rule(n) for n in range(1, max_points + 1)], axis=1)
        return Explanation(
            prediction=prediction,
            edges=xp.ascontiguousarray(self._edges),
            n_points=xp.ascontiguousarray(self._n_points),
            points=xp.ascontiguousarray(rules[0]),
            point_weights=xp.ascontiguousarray(rules[1]),
            n_groups=self.n_groups,
            n_players=n_players,
            n_sums=n_players * (1 + n_players * with_pairs),
            n_depths=self._n_depths,
            max_points=max_points,
        )


def _last_of_same_player(parents: Int64Array, players: Int64Array) -> Int64Array:
    """Return each node's nearest ancestor whose edge has the same player, or -1."""
    found, nodes = np.full(len(parents), -1), np.flatnonzero(parents >= 0)
    above = parents[nodes]
    while len(nodes):
        is_same = players[above] == players[nodes]
        found[nodes[is_same]] = above[is_same]
        goes_on = ~is_same & (parents[above] >= 0)
        nodes, above = nodes[goes_on], parents[above[goes_on]]
    return found


@functools.cache
def _gauss_rule(n_points: int) -> FloatArray:
    """Return [points, weights] on [0, 1]. NumPy's own come from LAPACK, whose last bits vary."""
    guesses = np.cos(np.pi * (np.arange(n_points) + 0.75) / (n_points + 0.5))
    x: Any = np.round(guesses, 9)
    for _ in range(_NEWTON_STEPS):
        before, value = np.ones(n_points), x
        for degree in range(2, n_points + 1):
            before, value = value, ((2 * degree - 1) * x * value - (degree - 1) * before) / degree
        slope = n_points * (x * value - before) / (x * x - 1)
        x = x - value / slope
    return np.stack([(1 + x) / 2, 1 / ((1 - x * x) * slope * slope)])
