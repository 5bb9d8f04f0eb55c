"""The OpenAPI document, and a page that shows it."""

from fastapi import APIRouter, Response

from colpo_services.web.visit import Visitor, as_json

router = APIRouter()


@router.get("/openapi.json")
def document(visit: Visitor) -> Response:
    return as_json(visit.request.app.openapi())


@router.get("/docs")
def docs_page(visit: Visitor) -> Response:
    return visit.page("docs", spec=visit.request.app.openapi())
