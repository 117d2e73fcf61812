"""`python -m kpipe`."""

from kpipe.cli import main

main()
