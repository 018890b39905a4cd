"""The tables, one module for each topic."""

import importlib
import pkgutil

from sqlalchemy import MetaData

from canary.store.schema.base import metadata


def all_tables() -> MetaData:
    for module in pkgutil.iter_modules(__path__):
        importlib.import_module(f"{__name__}.{module.name}")
    return metadata


def schema_for_migrations() -> MetaData:
    """A dialect's options wait in `info` until now, since naming one imports that dialect."""
    for table in all_tables().tables.values():
        table.dialect_kwargs.update(table.info)
        for index in table.indexes:
            index.dialect_kwargs.update(index.info)
    return metadata
