import sys

from d2necks.cli import main

if __name__ == "__main__":
    sys.exit(main())
