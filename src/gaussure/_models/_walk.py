"""The way of each row down each tree, as a compiled loop."""

from typing import Any

from gaussure._core.compiled import compiled


@compiled
def walk(columns: Any, values: Any, children: Any, roots: Any, X: Any, sums: Any) -> None:
    for start in range(0, len(X), 256):  # A block of rows stays in the cache.
        for tree in range(len(roots)):
            for i in range(start, min(start + 256, len(X))):
                node = roots[tree, 0]
                while columns[node] >= 0:
                    node = children[node, 1 * (X[i, columns[node]] > values[node])]
                sums[i, roots[tree, 1]] += values[node]
