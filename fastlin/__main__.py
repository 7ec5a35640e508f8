"""`python -m fastlin` is the `fastlin` command."""

import sys

from fastlin.cli import main

if __name__ == "__main__":
    sys.exit(main())
