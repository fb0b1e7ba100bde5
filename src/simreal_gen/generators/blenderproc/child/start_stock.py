import blenderproc

# The script for `blenderproc run`, which wants that import first, before any docstring.


def main() -> None:
    import os
    import sys

    sys.path.insert(0, os.path.dirname(os.path.abspath(__file__)))
    from channel import Channel
    from cycles_worker import CyclesWorker

    channel = Channel()
    blenderproc.init()
    channel.serve(CyclesWorker(channel.folder))


if __name__ == "__main__":
    main()
