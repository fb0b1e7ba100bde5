import io
import logging
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from simreal_gen.core.log import captured, silenced
from simreal_gen.engine.output.log import RunLog
from simreal_gen.reports.inspection import Inspection, NoteCollector
from tests.messages import collected

log = logging.getLogger("simreal_gen.assets.anything")


def talk():
    log.debug("detail")
    log.info("50% done")
    log.warning("odd")


@pytest.fixture
def logger():
    logger = logging.getLogger("simreal_gen")
    yield logger
    logger.setLevel(logging.NOTSET)


def test_messages_go_to_standard_error_or_to_the_users_handler_but_not_both(capsys):
    talk()
    assert capsys.readouterr() == ("", "50% done\nWarning: odd\n")
    with collected() as lines:
        talk()
    assert lines == ["50% done", "Warning: odd"] and not capsys.readouterr().err


def test_a_level_silences_the_terminal_but_not_the_log_or_an_inspection(logger, capsys):
    logger.setLevel(logging.ERROR)
    run_log, file, found = RunLog(), io.BytesIO(), Inspection("parts")
    with captured(run_log, shown=True):
        talk()
        run_log.write_to(file)
        with captured(NoteCollector(found), shown=False):
            talk()
    lines = [line.split(" ", 1)[1] for line in file.getvalue().decode().splitlines()]
    assert lines == ["detail", "50% done", "Warning: odd"]
    assert (found.notes, found.warnings) == (["50% done"], ["odd"])
    assert not capsys.readouterr().err


def test_silence_holds_for_one_thread_only():
    with collected() as lines, silenced(), ThreadPoolExecutor() as threads:
        talk()
        threads.submit(log.info, "other").result()
    assert lines == ["other"]


def test_a_closed_pipe_ends_nothing(monkeypatch):
    class Closed(io.StringIO):
        def write(self, text):
            raise BrokenPipeError

    monkeypatch.setattr(sys, "stderr", Closed())
    with captured(NoteCollector(found := Inspection("parts")), shown=True):
        talk()
    assert found.warnings == ["odd"]


def test_a_capture_outlives_a_dict_config_of_the_logger():
    script = """
import logging.config
from simreal_gen.core.log import captured
quiet = {"simreal_gen": {"level": "ERROR"}}
logging.config.dictConfig({"version": 1, "loggers": quiet})
with captured(logging.StreamHandler(), shown=False):
    logging.getLogger("simreal_gen.assets.anything").warning("odd")
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stderr == "odd\n"
