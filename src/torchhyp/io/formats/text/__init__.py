"""Delimited text: `content` loads it, `layout` locates the rows, and `table` parses them."""
