"""Running the web service. It needs the database; Redis only hears that it is alive."""

import logging
import signal
import socket
import threading
from contextlib import suppress

import redis
import uvicorn
from sqlalchemy.exc import DBAPIError

from colpo.bus.heartbeats import INTERVAL_SECONDS, Heartbeat
from colpo.bus.streams import connect
from colpo.domain.errors import ColpoError
from colpo.runtime.logs import start_logging
from colpo.settings import Settings
from colpo.store.access_log import collect_spooled
from colpo.store.database import Database
from colpo.store.schema import check_schema, open_database
from colpo_services.web.app import create_app
from colpo_services.web.settings import WebSettings

logger = logging.getLogger(__name__)


def serve() -> None:
    start_logging("web")
    settings, web = Settings.load(), WebSettings.load()
    database = open_database(settings)
    listener = _listen(web)
    upkeep = Upkeep(database, settings)
    # Uvicorn's access log is off, as addresses hold ids.
    config = uvicorn.Config(
        create_app(database, settings, web),
        log_config=None,
        access_log=False,
        server_header=False,
        timeout_graceful_shutdown=5,
    )
    upkeep.start()
    logger.info("started", extra={"port": web.web_port})
    server = uvicorn.Server(config)
    # Uvicorn raises the signal again when it has stopped, which would skip what follows.
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, server.handle_exit)
    server.run([listener])
    upkeep.stop()
    logger.info("stopped")


class Upkeep(threading.Thread):
    """Moves spooled log entries in, and beats for as long as the database answers."""

    def __init__(self, database: Database, settings: Settings) -> None:
        super().__init__(daemon=True)
        self._database, self._settings = database, settings
        self._stopping = threading.Event()
        self._heartbeat: Heartbeat | None = None

    def run(self) -> None:
        while not self._stopping.is_set():
            try:
                check_schema(self._database)
                self._beat()
                collect_spooled(self._database)
            except (ColpoError, DBAPIError, OSError) as error:
                logger.warning("cannot use the database", extra={"error": type(error).__name__})
            self._stopping.wait(INTERVAL_SECONDS / 3)

    def stop(self) -> None:
        self._stopping.set()
        self.join(INTERVAL_SECONDS)
        if heartbeat := self._heartbeat:
            with suppress(redis.RedisError):
                heartbeat.stop()

    def _beat(self) -> None:
        try:
            heartbeat = self._heartbeat or Heartbeat(connect(self._settings.redis_address()), "web")
            heartbeat.beat()
            self._heartbeat = heartbeat
        except (ColpoError, redis.RedisError):
            self._heartbeat = None  # An embedded server may come back at another address.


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
