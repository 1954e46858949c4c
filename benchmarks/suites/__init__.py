"""One module per suite. The first line of its docstring is the heading of its table."""
