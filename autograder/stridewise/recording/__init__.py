"""What torch did, as plain data. Only `internals` uses torch's private names."""
