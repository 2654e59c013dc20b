"""What was written against a release keeps working. Add to downstream/, but change nothing."""

from pathlib import Path

import surface
from user_scripts import start

FROZEN = Path(__file__).with_name("downstream")


def test_a_script_of_the_second_release_runs():
    start(FROZEN / "release_2.py").wait()


def test_every_name_and_flag_of_the_second_release_is_still_there():
    frozen = (FROZEN / "release_2.txt").read_text().splitlines()
    assert len(frozen) > 500 and set(frozen) - set(surface.lines()) == set()
