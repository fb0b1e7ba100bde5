"""The command line of the benchmarks that generate and train."""

import json
import sys
from pathlib import Path

from simreal_gen import SimrealError
from simreal_gen.core.config.load import load_config


def run_benchmark(benchmark, model, arguments):
    """Call `benchmark(keys, changes)`, where `changes` has the keys under `run.` and `train.`.

    Prints the result, and exits with 1 unless that has `met`.
    """
    given = dict(argument.partition("=")[::2] for argument in arguments)
    changes = {
        command: {
            key.partition(".")[2]: given.pop(key)
            for key in list(given)
            if key.startswith(f"{command}.")
        }
        for command in ("run", "train")
    }
    try:
        result = benchmark(load_config(model, given), changes)
    except SimrealError as error:
        sys.exit(f"{Path(sys.argv[0]).name}: {error}")
    print(json.dumps(result, indent=1))
    sys.exit(not result["met"])
