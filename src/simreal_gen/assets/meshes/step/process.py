"""A script that runs cascadio: it reads STEP from stdin and writes GLB files to a named folder.

In a process of its own, neither OpenCASCADE's output nor a crash reaches the caller, and its
time and memory can be limited. The limit on time also ends it if the caller is killed.
"""

import resource
import sys
from contextlib import suppress
from pathlib import Path

# How far a triangle may lie from the surface, as a share of the edge's length, and how far it
# may turn from its neighbour: well under the angle at which shading keeps an edge sharp.
DEFLECTION, ANGLE_RAD = 0.003, 0.3


def main() -> None:
    folder, seconds, memory_bytes = sys.argv[1:]
    wanted = {resource.RLIMIT_CPU: seconds, resource.RLIMIT_AS: memory_bytes}
    for kind, value in {**wanted, resource.RLIMIT_CORE: "0"}.items():
        soft, hard = resource.getrlimit(kind)
        if soft == resource.RLIM_INFINITY or int(value) < soft:
            with suppress(ValueError, OSError):  # macOS refuses a limit on addresses
                resource.setrlimit(kind, (int(value), hard))
    # cascadio would import trimesh to register an extension, which takes longer than most parts.
    sys.modules["trimesh"] = None  # type: ignore[assignment]
    import cascadio

    for number, text in enumerate(sys.stdin.buffer.read().split(b"\0")):
        glb = cascadio.load(
            text,
            tol_linear=DEFLECTION,
            tol_angular=ANGLE_RAD,
            tol_relative=True,
            merge_primitives=False,  # one a face, so that they can be counted
            use_parallel=False,
        )
        Path(folder, f"{number}.glb").write_bytes(glb)


if __name__ == "__main__":
    main()
