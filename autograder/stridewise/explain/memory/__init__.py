"""`trace` and `measure`: what a block of code did to memory."""
