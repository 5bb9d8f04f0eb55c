"""The first page: what needs someone today, and how triage is performing."""

from fastapi import APIRouter, Response

from colpo.audit.accuracy import summary
from colpo.store.audit.filters import Filters
from colpo.store.monitor import current_period
from colpo_services.web.visit import Visitor
from colpo_services.web.worklist_rows import Asked
from colpo_services.web.worklists import WORKLISTS, count_work

router = APIRouter()

_SHOWN = 5


@router.get("/")
def overview(visit: Visitor) -> Response:
    with visit.database.read() as connection:
        asked = Asked(connection, visit.settings)
        urgent, alarms = (
            list(WORKLISTS[name].rows(asked).read(_SHOWN, 0)) for name in ("urgent", "alarms")
        )
        context = {
            "counts": count_work(asked),
            "summary": summary(connection, Filters()),
            "has_baseline": current_period(connection) is not None,
            "judge": visit.site.serving.judges(connection).active,
        }
    if urgent:
        visit.log("view", "overview", rows=len(urgent))
    return visit.page("overview", worklists=WORKLISTS, urgent=urgent, alarms=alarms, **context)
