"""`python -m melfeed`."""

from melfeed.cli import main

if __name__ == "__main__":
    main()
