"""The tables, one module for each topic."""

import importlib
import pkgutil

from sqlalchemy import MetaData, text

from canary.store.schema.base import metadata


def all_tables() -> MetaData:
    for module in pkgutil.iter_modules(__path__):
        importlib.import_module(f"{__name__}.{module.name}")
    return metadata


def schema_for_migrations() -> MetaData:
    for table in all_tables().tables.values():
        for index in table.indexes:
            if where := index.info.get("where"):
                index.dialect_kwargs.update(sqlite_where=text(where), postgresql_where=text(where))
    return metadata
