"""The application: the guard around the pages and the API."""

from importlib.metadata import version

from fastapi import Depends, FastAPI, Response
from fastapi.exceptions import RequestValidationError
from sqlalchemy.exc import SQLAlchemyError
from starlette.exceptions import HTTPException
from starlette.middleware.body_limit import RequestBodyLimitMiddleware

from colpo.domain.errors import ColpoError
from colpo.runtime.serving import Serving
from colpo.settings import Settings
from colpo.store.database import Database
from colpo.store.schema import check_schema
from colpo_services.web import api
from colpo_services.web.failures import failure
from colpo_services.web.guard import MAX_BODY_BYTES, check_form, guard
from colpo_services.web.pages import (
    access_log,
    alarms,
    api_docs,
    calculator,
    cases,
    overview,
    performance,
    reports,
    signing_in,
    worklists,
)
from colpo_services.web.sessions import Sessions
from colpo_services.web.settings import WebSettings
from colpo_services.web.upkeep import Upkeep
from colpo_services.web.visit import Site, Visitor, as_json

_PAGES = (
    *(overview, performance, alarms, worklists, cases, calculator, reports),
    *(signing_in, access_log, api_docs),
)
_ABOUT = (
    "Send a token from colpo user token as the header Authorization: Bearer TOKEN."
    " Changes need the qa role. Lists come in pages, as total, offset and rows."
    " A refusal has its cause in detail."
)


def create_app(database: Database, settings: Settings, web: WebSettings) -> FastAPI:
    app = FastAPI(
        title="Colpo",
        version=version("colpo"),
        description=_ABOUT,
        openapi_url=None,  # FastAPI's own viewers come from a CDN.
        dependencies=[Depends(check_form)],
        telemetry={"tracing": False, "metrics": False, "logs": False},  # Addresses hold ids.
    )
    app.state.site = make_site(database, settings, web)
    for kind in (HTTPException, RequestValidationError):
        app.add_exception_handler(kind, failure)
    app.add_middleware(RequestBodyLimitMiddleware, max_body_size=MAX_BODY_BYTES)
    app.middleware("http")(guard)
    app.get("/health")(health)
    app.include_router(api.router)
    for module in _PAGES:
        app.include_router(module.router, include_in_schema=False)
    return app


def make_site(database: Database, settings: Settings, web: WebSettings) -> Site:
    serving, upkeep = Serving(settings.risk_threshold), Upkeep(database, settings)
    return Site(database, settings, Sessions(database, web), serving, upkeep)


def health(visit: Visitor) -> Response:
    """200 while the database answers and has this release's schema, else 503. Needs no token."""
    try:
        check_schema(visit.database)
    except (ColpoError, SQLAlchemyError):
        return as_json({"status": "down"}, 503)
    return as_json({"status": "ok"})
