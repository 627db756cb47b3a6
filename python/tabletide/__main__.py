"""The `tabletide` command."""

import signal
import sys

from ._native import run_command


def main() -> int:
    # The command has its own way with Ctrl-C, and Python's handler would hide it.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    return 0 if run_command(["tabletide", *sys.argv[1:]]) else 1


if __name__ == "__main__":
    sys.exit(main())
