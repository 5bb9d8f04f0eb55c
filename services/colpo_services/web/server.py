"""Running the web service."""

import gc
import logging
import signal
import socket

import uvicorn

from colpo.domain.errors import ColpoError
from colpo.runtime.logs import start_logging
from colpo.settings import Settings
from colpo.store.schema import open_database
from colpo_services.web.app import create_app
from colpo_services.web.settings import WebSettings

logger = logging.getLogger(__name__)


def serve() -> None:
    start_logging("web")
    settings, web = Settings.load(), WebSettings.load()
    app = create_app(open_database(settings), settings, web)
    listener = _listen(web)
    # Uvicorn's access log is off, as addresses hold ids.
    config = uvicorn.Config(
        app, log_config=None, access_log=False, server_header=False, timeout_graceful_shutdown=5
    )
    server = uvicorn.Server(config)
    # Uvicorn raises the signal again when it has stopped, which would skip what follows.
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, server.handle_exit)
    gc.freeze()  # Otherwise a request now and then pays for a sweep of all that was imported.
    app.state.site.upkeep.start()
    logger.info("started", extra={"port": web.web_port})
    server.run([listener])
    app.state.site.upkeep.stop()
    logger.info("stopped")


def _listen(web: WebSettings) -> socket.socket:
    family = socket.AF_INET6 if ":" in web.web_host else socket.AF_INET
    try:
        listener = socket.create_server((web.web_host, web.web_port), family=family)
    except OSError as error:
        raise ColpoError(
            f"cannot listen on {web.web_host}:{web.web_port}: {error.strerror or error};"
            " set COLPO_WEB_PORT or COLPO_WEB_HOST"
        ) from None
    # Connections inherit this. Without it, a response's body waits 40 ms behind its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
