"""`python -m engiopt_flow` is the `engiopt` command."""

import sys

from engiopt_flow.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
