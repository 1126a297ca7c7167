"""Opens the listening sockets: every address of a host, on one port."""

import errno
import socket
from contextlib import ExitStack
from ipaddress import ip_address

import anyio

from agentkit.router._wire import RouterError

_NO_SUCH_FAMILY = (errno.EADDRNOTAVAIL, errno.EAFNOSUPPORT)


def address_of(host: str, port: int, *, secure: bool) -> str:
    return f"{'wss' if secure else 'ws'}://{f'[{host}]' if ':' in host else host}:{port}"


async def bind(host: str, port: int, *, loopback_only: bool) -> list[socket.socket]:
    try:
        addresses = await _resolve(host)
        if loopback_only and not all(ip_address(address).is_loopback for address in addresses):
            raise RouterError(
                "needs_tokens",
                f"Other machines could reach {host}, so the router needs tokens to listen there.",
            )
        # A free port of one address may be taken on the next, so port 0 gets more tries.
        for _ in range(10 if port == 0 else 0):
            try:
                return _bind_all(addresses, port)
            except OSError as error:
                if error.errno != errno.EADDRINUSE:
                    raise
        return _bind_all(addresses, port)
    except (OSError, OverflowError, UnicodeError) as error:
        raise RouterError(
            "cannot_listen", f"Cannot listen on {host!r}, port {port}: {error}."
        ) from error


async def _resolve(host: str) -> list[str]:
    # Clients differ on which of the two "localhost" means, whatever this machine's resolver says.
    if host.lower() == "localhost":
        return ["127.0.0.1", "::1"] if socket.has_ipv6 else ["127.0.0.1"]
    found = await anyio.getaddrinfo(host, 0, type=socket.SOCK_STREAM)
    return list(dict.fromkeys(address[0] for *_, address in found))


def _bind_all(addresses: list[str], port: int) -> list[socket.socket]:
    sockets: list[socket.socket] = []
    with ExitStack() as undo:
        for address in addresses:
            family = socket.AF_INET6 if ":" in address else socket.AF_INET
            try:
                bound = socket.create_server((address, port), family=family, backlog=4096)
            except OSError as error:
                if error.errno in _NO_SUCH_FAMILY and (sockets or address != addresses[-1]):
                    continue
                raise
            sockets.append(undo.enter_context(bound))
            port = bound.getsockname()[1]
        undo.pop_all()
    return sockets
