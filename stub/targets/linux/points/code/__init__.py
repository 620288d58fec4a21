"""What trapline writes into and beside the program's code, and what it must mind there."""
