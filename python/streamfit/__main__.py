"""The `streamfit` command."""

import signal
import sys

from streamfit import _native


def main() -> None:
    # Python's own handler would only take note of Ctrl-C.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    sys.exit(_native.main(["streamfit", *sys.argv[1:]]))


if __name__ == "__main__":
    main()
