"""A private Ray on this machine, that stays on loopback and leaves nothing behind.

All use of Ray's private API is here, which is why its version is bounded.
"""

import importlib
import logging
import os
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from simreal_gen.core.errors import SimrealError
from simreal_gen.core.machine import SINGLE_THREADED

# Ray puts its sockets about 65 characters below its folder, and a socket's path holds 107.
_LONGEST_TEMP_ROOT = 20
# The API server asks cloud metadata addresses even with the dashboard and statistics off. The
# autoscaler and the log forwarder have nothing to do here, and each costs a second to start.
_UNWANTED_PROCESSES = ("start_api_server", "start_monitor", "start_log_monitor")


@contextmanager
def local_ray(cpus: int, store_bytes: int, gpus: bool = False) -> Iterator[None]:
    """Start Ray, and on leaving stop it and put this process back as it was."""
    import ray
    from ray._private import node, ray_constants, services, utils

    with ExitStack() as stack:
        root = tempfile.gettempdir()
        folder = tempfile.mkdtemp(
            prefix="simreal-", dir=root if len(root) <= _LONGEST_TEMP_ROOT else "/tmp"
        )
        stack.callback(shutil.rmtree, folder, ignore_errors=True)
        stack.callback(_reload_authentication)
        stack.enter_context(_environment(_settings()))
        _reload_authentication()
        stack.enter_context(_replaced(ray_constants, "ENABLE_RAY_CLUSTER", False))
        for name in _UNWANTED_PROCESSES:
            stack.enter_context(_replaced(node.Node, name, lambda *_, **__: None))
        # Ray has two handlers for SIGTERM. One exits at once; the other aborts after 3 seconds.
        stack.enter_context(_replaced(utils, "set_sigterm_handler", lambda _: None))
        stack.enter_context(_replaced(ray_constants, "RAY_DISABLE_FAILURE_SIGNAL_HANDLER", True))
        # `timeout` signals a whole process group, and Ray ends a driver whose node has gone. The
        # kernel still ends these processes when the driver dies.
        apart = partial(services.ConsolePopen, process_group=0)
        stack.enter_context(_replaced(services, "ConsolePopen", apart))
        logger = logging.getLogger("ray")
        stack.callback(logger.setLevel, logger.level)
        stack.callback(ray.shutdown, wait_for_processes=True)
        try:
            ray.init(
                address="local",
                num_cpus=cpus,
                num_gpus=None if gpus else 0,
                resources={"TPU": 0},  # Finding one would also ask the metadata address.
                object_store_memory=store_bytes,
                include_dashboard=False,
                log_to_driver=False,
                logging_level=logging.ERROR,
                _temp_dir=folder,
                _skip_env_hook=True,
            )
        except Exception as error:
            raise SimrealError(
                f"Ray did not start: {error}\nIt needs the loopback interface, and room in {root}."
            ) from error
        yield


def _settings() -> dict[str, str]:
    return {
        **SINGLE_THREADED,
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        # A token for this run alone: other users of the machine can reach loopback too.
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
        "RAY_DISABLE_DOCKER_CPU_WARNING": "1",
    }


def _reload_authentication() -> None:
    """Ray caches the mode and the token for the life of the process."""
    raylet = importlib.import_module("ray._raylet")

    raylet.Config.initialize("")
    raylet.AuthenticationTokenLoader.instance().reset_cache()


@contextmanager
def _environment(settings: dict[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in settings}
    os.environ.update(settings)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


@contextmanager
def _replaced(owner: Any, name: str, value: Any) -> Iterator[None]:
    original = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, original)
