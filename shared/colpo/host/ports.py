"""Free TCP ports on loopback."""

import secrets
import socket

LOOPBACK = "127.0.0.1"

# Below the ports that the system hands to outgoing connections, which could take ours in a restart.
_QUIET_PORTS = range(20_000, 32_000)


def is_free(port: int) -> bool:
    try:
        socket.create_server((LOOPBACK, port)).close()
    except OSError:
        return False
    return True


def free_port() -> int:
    while not is_free(port := secrets.choice(_QUIET_PORTS)):
        pass
    return port
