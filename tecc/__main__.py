"""`python -m tecc`."""

import sys

from tecc.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
