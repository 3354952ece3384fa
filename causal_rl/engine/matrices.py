"""Sparse matrices of transitions, and the graphs that they are."""

import numpy as np
from scipy.sparse import csr_array


def sparse(data: np.ndarray, columns: np.ndarray, starts: np.ndarray, width: int) -> csr_array:
    index = np.int32 if max(width, len(data)) < 2**31 else np.int64
    return csr_array(
        (data, columns.astype(index, copy=False), starts.astype(index, copy=False)), (len(starts) - 1, width)
    )


def only_rows(matrix: csr_array, rows: np.ndarray) -> csr_array:
    """A copy with every other row emptied, whatever it held."""
    counts = np.diff(matrix.indptr)
    kept, starts = np.repeat(rows, counts), np.zeros_like(matrix.indptr)
    np.cumsum(counts * rows, dtype=starts.dtype, out=starts[1:])
    return sparse(matrix.data[kept], matrix.indices[kept], starts, matrix.shape[1])


def reached(starts: np.ndarray, links: np.ndarray, seeds: np.ndarray) -> np.ndarray:
    """Marks the ``seeds`` and all that they lead to, where node i leads to ``links[starts[i]:starts[i + 1]]``.

    A link to one past the last node leads nowhere.
    """
    from scipy.sparse.csgraph import breadth_first_order

    root = len(starts) - 1
    links = np.concatenate([links, seeds.astype(links.dtype)])
    graph = sparse(np.broadcast_to(1.0, len(links)), links, np.append(starts, len(links)), root + 1)
    marks = np.zeros(root + 1, bool)
    marks[breadth_first_order(graph, root, return_predecessors=False)] = True
    return marks[:root]
