"""The layout factor: places parts in a bin, on a table, on a belt or on a shelf."""
