"""A TCP listener with a thread for each connection, so that no sender waits for another."""

import logging
import socket
import ssl
import threading
import time
from collections.abc import Callable

from colpo_services.gateway.peer import Limits, Peer
from colpo_services.gateway.settings import GatewaySettings

logger = logging.getLogger(__name__)

_ROUND_SECONDS = 0.5
_FAREWELL_SECONDS = 3


class Listener:
    def __init__(
        self,
        name: str,
        port: int,
        serve: Callable[[Peer], None],
        settings: GatewaySettings,
        tls: ssl.SSLContext | None,
    ) -> None:
        host = settings.gateway_host
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        self.socket = socket.create_server((host, port), family=family, backlog=512)
        self.socket.settimeout(_ROUND_SECONDS)
        self.name = name
        self._serve = serve
        self._tls = tls
        self._limits = Limits(settings.gateway_stall_seconds)
        self._most = settings.gateway_connections
        self._threads: dict[Peer, threading.Thread] = {}

    def work(self) -> None:
        """Accept a connection, if one comes soon."""
        try:
            connection, (address, *_) = self.socket.accept()
        except (TimeoutError, ConnectionError):
            return
        try:
            self._admit(connection, address)
        except OSError:  # It left at once.
            connection.close()

    def close(self) -> None:
        """Let messages that have arrived be answered, and take no more."""
        self.socket.close()
        threads, deadline = self._threads.copy(), time.monotonic() + _FAREWELL_SECONDS
        for peer in threads:
            peer.dismiss(socket.SHUT_RD)
        for thread in threads.values():
            thread.join(max(0, deadline - time.monotonic()))

    def _admit(self, connection: socket.socket, address: str) -> None:
        if not self._make_way():
            connection.close()
            return
        if self._tls:
            connection = self._tls.wrap_socket(
                connection, server_side=True, do_handshake_on_connect=False
            )
        peer = Peer(connection, self._limits)
        thread = threading.Thread(target=self._attend, args=(peer, address), daemon=True)
        self._threads[peer] = thread
        thread.start()

    def _make_way(self) -> bool:
        """At the limit, close the least useful connection: leaked ones must lock nobody out."""
        peers = self._threads.copy()
        staying = [peer for peer in peers if not peer.dismissed]
        if len(staying) >= self._most:
            logger.warning("at the limit of connections", extra={"listener": self.name})
            min(staying, key=lambda peer: (peer.proven, peer.heard_at)).dismiss(socket.SHUT_RDWR)
        # Dismissed connections may take a moment to leave, and they too have a limit.
        return len(peers) - len(staying) < max(self._most, 32)

    def _attend(self, peer: Peer, address: str) -> None:
        about = {"listener": self.name, "address": address}
        try:
            if isinstance(peer.socket, ssl.SSLSocket):
                peer.socket.settimeout(self._limits.stall_seconds)
                peer.socket.do_handshake()
            self._serve(peer)
        except (ConnectionError, ssl.SSLEOFError):
            pass  # Whatever it was not told is stored, it will send again.
        except OSError as error:
            cause = getattr(error, "reason", None) or type(error).__name__
            logger.warning("dropped a connection", extra=about | {"cause": cause})
        except Exception:
            logger.exception("dropped a connection", extra=about)
        finally:
            peer.close()
            del self._threads[peer]
