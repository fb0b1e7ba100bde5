"""`python -m simreal_gen`"""

import sys

from simreal_gen.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
