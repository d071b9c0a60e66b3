"""Tensors drawn above their storage: panels as plain data, then text or a PNG."""
