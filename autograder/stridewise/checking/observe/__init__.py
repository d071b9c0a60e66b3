"""The part of the checker that runs beside the answer."""
