"""What was written against a release keeps working. Add to downstream/, but change nothing."""

from pathlib import Path

import pytest
import surface
from user_scripts import start

FROZEN = Path(__file__).with_name("downstream")


@pytest.mark.parametrize("release", [2, 3])
def test_a_script_of_a_release_runs(release):
    start(FROZEN / f"release_{release}.py").wait()


def test_every_name_and_flag_of_a_release_is_still_there():
    frozen = [line for it in FROZEN.glob("release_*.txt") for line in it.read_text().splitlines()]
    assert len(frozen) > 500 and set(frozen) - set(surface.lines()) == set()
