"""A script that runs CoACD: it reads a mesh from stdin and saves convex pieces to a named file.

In a process of its own it can use one thread, which makes it repeatable, and neither its output
nor a crash reaches the caller.
"""

import io
import sys

import numpy as np


def main() -> None:
    import coacd

    mesh = np.load(io.BytesIO(sys.stdin.buffer.read()))
    threshold = float(mesh["threshold"])
    coacd.set_log_level("off")
    # A coarse remesh and a shallow search: the pieces only say where to cut, and the caller
    # fits them to the true surface and merges them.
    pieces = coacd.run_coacd(
        coacd.Mesh(mesh["vertices"], mesh["faces"]),
        threshold=threshold,
        preprocess_mode="on",
        preprocess_resolution=min(round(3.2 / threshold), 48),
        resolution=300,
        mcts_nodes=5,
        mcts_iterations=15,
        mcts_max_depth=1,
        merge=False,
        seed=0,
    )
    np.savez(sys.argv[1], *[vertices for vertices, _ in pieces])


if __name__ == "__main__":
    main()
