"""The audit's filters, which live in the address."""

from typing import Annotated, Any

from fastapi import Depends, Request
from sqlalchemy import Connection

from colpo.store.audit.filters import Filters
from colpo.store.audit.overview import names_in_use
from colpo.store.audit.profiles import PAP_CATEGORIES


def _read_filters(request: Request) -> Filters:
    return Filters.read(request.query_params)


Filtered = Annotated[Filters, Depends(_read_filters)]


def filter_form(connection: Connection, filters: Filters) -> dict[str, Any]:
    choices = names_in_use(connection) | {"pap": list(PAP_CATEGORIES)}
    return {"filters": filters, "choices": choices, "chosen": chosen(filters)}


def chosen(filters: Filters) -> dict[str, Any]:
    """The filters that are set, as an address has them."""
    return filters.model_dump(mode="json", exclude_defaults=True)
