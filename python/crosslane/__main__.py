"""The `crosslane` command."""

import sys

from . import _native
from .experiments import COMMAND


def main() -> None:
    """Runs the command with this process's arguments, and exits with its status."""
    sys.exit(_native.main(COMMAND, sys.argv[1:]))


if __name__ == "__main__":
    main()
