"""`python -m stub` is the `trapline` command."""

from stub.cli import main

main()
