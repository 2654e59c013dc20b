"""The `shardwise` command."""

import signal
import sys

from . import _native


def main() -> int:
    # Python's own handler would hold an interrupt back until the command had ended.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    name = "shardwise" if __name__ == "__main__" else sys.argv[0]
    program = [sys.executable, "-P", "-m", "shardwise"]
    return _native.Commands([]).main(program, [name, *sys.argv[1:]])


if __name__ == "__main__":
    sys.exit(main())
