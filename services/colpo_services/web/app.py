"""The application."""

from fastapi import FastAPI
from fastapi.responses import JSONResponse
from sqlalchemy.exc import DBAPIError

from colpo.domain.errors import ColpoError
from colpo.settings import Settings
from colpo.store.database import Database
from colpo.store.schema import check_schema
from colpo_services.web.settings import WebSettings


def create_app(database: Database, settings: Settings, web: WebSettings) -> FastAPI:
    app = FastAPI(openapi_url=None)

    @app.get("/health")
    def health() -> JSONResponse:
        try:
            check_schema(database)
        except (ColpoError, DBAPIError):
            return JSONResponse({"status": "down"}, 503)
        return JSONResponse({"status": "ok"})

    return app
