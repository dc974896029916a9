"""`python -m gridse`."""

from gridse.cli.app import main

main()
