"""Compiles kernels on the driver, so that workers only load them."""

from collections.abc import Callable
from typing import Any

from simreal_gen.core.cache import cache_root
from simreal_gen.pipelines.run_config import RunConfig


def compile_kernels(config: RunConfig, report: Callable[[str], None]) -> None:
    """Also checks that the back end is installed. Says so if the cache is cold."""
    from numba.core import event

    from simreal_gen.augment.capture import warm_up
    from simreal_gen.generators.frames import preflight

    notices = [f"Compiling kernels into {cache_root()}. Only the first run waits for this."]

    class Announcer(event.Listener):
        def on_start(self, event: Any) -> None:
            if notices:
                report(notices.pop())

        def on_end(self, event: Any) -> None:
            pass

    with event.install_listener("numba:compile", Announcer()):
        preflight(config.backend, config.render)
        warm_up()
