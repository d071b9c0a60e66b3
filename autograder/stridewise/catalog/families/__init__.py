"""The bundled families of generated problems.

`coding/` and `predictions/` have a module per topic, each with its `FAMILIES`. A seed must keep
its problem in later releases, so give a changed family a new name.
"""

from stridewise.catalog.families.lookup import bundled, named

__all__ = ["bundled", "named"]
