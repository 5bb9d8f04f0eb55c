"""The metadata with every table in it, wherever in the store each is defined."""

from importlib import import_module
from pkgutil import walk_packages

import colpo.store
from colpo.store.columns import metadata

__all__ = ["metadata"]

for module in walk_packages(colpo.store.__path__, "colpo.store."):
    if module.name.endswith("tables"):
        import_module(module.name)
