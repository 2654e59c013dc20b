"""The program of a job that `submit` has queued. Its first argument is the packed hook."""

import sys

from ._interpreters import command, use_one_thread


def main() -> None:
    use_one_thread()
    # NumPy must not load before that.
    from ._program import main_of_packed

    file, *words = sys.argv[1:]
    with open(file, "rb") as packed:
        payload = packed.read()
    sys.exit(main_of_packed(payload, [*command("_queued"), file], words))
