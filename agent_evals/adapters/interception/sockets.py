"""Patches that pass all outgoing network traffic, and each new process, to a check."""

import asyncio.proactor_events
import ipaddress
import json
import socket
import ssl
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from agent_evals.adapters.interception.background import carried, stack
from agent_evals.adapters.interception.model_requests import (
    HTTPX,
    httpx_body,
    is_model_endpoint,
    read_request,
)
from agent_evals.adapters.interception.patches import AuditPatch, Patch

# Set while an HTTP request that passed the check is sent, which covers its sockets too.
_passed = carried(ContextVar[bool | None]("agent_evals_request_passed", default=None))

_STARTS = (
    "subprocess.Popen",
    *(f"os.{name}" for name in "system exec posix_spawn spawn startfile fork forkpty".split()),
)
CONNECTS = ("socket.connect", "socket.sendto")
_STARTERS = ("agent_evals.adapters.interception", "subprocess", "os", "asyncio")
_GRPC_SHAPES = ("UnaryUnary", "UnaryStream", "StreamUnary", "StreamStream")
_HTTP_METHODS = "request get head options delete post put patch"
# Clients that have their own sockets and do not tell where they send, with the methods that do.
_NATIVE_CLIENTS = {
    "pycurl:Curl": "perform perform_rb perform_rs",
    "pycurl:CurlMulti": "add_handle",
    "curl_cffi.curl:Curl": "perform",
    "curl_cffi.aio:AsyncCurl": "add_handle",
    "primp": _HTTP_METHODS,
    "primp:Client": _HTTP_METHODS,
    "primp:AsyncClient": _HTTP_METHODS,
    "confluent_kafka.cimpl:Producer": "produce produce_batch",
    "pyodbc": "connect",
    "pyodbc:Connection": "execute commit",
    "pyodbc:Cursor": "execute executemany commit",
    "MySQLdb.connections:Connection": "__init__ query commit",
}
POOL_METHODS = "apply_async map map_async starmap starmap_async imap imap_unordered".split()


class Address(NamedTuple):
    host: str  # or the path of a Unix socket
    port: int | None  # None for a DNS lookup that names none, 0 for a Unix socket

    def __str__(self) -> str:
        return f"{self.host}:{self.port}" if self.port else self.host


PROCESS = Address("a subprocess", None)


@dataclass
class Traffic:
    address: Address
    is_listening: bool = False  # nothing is sent: a server has got this address
    is_reply: bool = False  # on a connection that a server accepted
    asks_a_model: bool = False
    mcp_method: str | None = None  # of an MCP client; empty if it only opens or closes a stream
    command: tuple[Any, ...] = ()  # of a new process: its program, arguments, folder and so on


Check = Callable[[Traffic], None]  # raises to block it
Reader = Callable[..., Traffic | None]  # takes the arguments of the patched function


def socket_patches(check: Check) -> list[Patch]:
    def before(read: Reader, original: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not _passed.get() and (traffic := read(*args, **kwargs)):
            check(traffic)
        return original(*args, **kwargs)

    def bind(original: Any, sock: socket.socket, address: Any) -> None:
        original(sock, address)
        if traffic := _to(sock.getsockname()):
            check(Traffic(traffic.address, is_listening=True))

    def connecting(event: str, arguments: tuple[Any, ...]) -> None:
        """Check a socket of the base class in C, which has none of the patched methods."""
        if not isinstance(arguments[0], socket.socket) and (traffic := _to(arguments[1])):
            check(traffic)

    @contextmanager
    def passing(request: Any) -> Iterator[None]:
        check(_of_request(request))
        token = _passed.set(True)
        try:
            yield
        finally:
            _passed.reset(token)

    def send(original: Any, transport: Any, request: Any) -> Any:
        with passing(request):
            return original(transport, request)

    async def asend(original: Any, transport: Any, request: Any) -> Any:
        with passing(request):
            return await original(transport, request)

    return [
        *(Patch(owner, name, partial(before, read)) for owner, name, read in _readers()),
        Patch(socket.socket, "bind", bind),
        process_patch(check),
        AuditPatch(CONNECTS, "", connecting),
        *(Patch(f"{name}:HTTPTransport", "handle_request", send) for name in HTTPX),
        *(Patch(f"{name}:AsyncHTTPTransport", "handle_async_request", asend) for name in HTTPX),
    ]


def mcp_patch(check: Check) -> Patch:
    """Return a patch that checks each request of an MCP client, as one on a pipe has no socket."""

    def send(original: Any, session: Any, /, request: Any, *args: Any, **kwargs: Any) -> Any:
        method = getattr(request, "root", request).method
        check(Traffic(Address("an MCP server", None), mcp_method=method))
        return original(session, request, *args, **kwargs)

    return Patch("mcp.client.session:ClientSession", "send_request", send)


def process_patch(check: Check) -> Patch:
    def starting(event: str, arguments: tuple[Any, ...]) -> None:
        if traffic := _of_process(*arguments):
            check(traffic)

    return AuditPatch(_STARTS, "", starting)


def _readers() -> Iterator[tuple[Any, str, Reader]]:
    for name in ("connect", "connect_ex"):
        yield socket.socket, name, lambda sock, address: _to(address)
    for name in ("send", "sendall", "sendfile"):
        yield socket.socket, name, _to_peer
    for name in ("send", "write"):
        yield ssl.SSLSocket, name, _to_peer
    yield socket.socket, "sendto", lambda sock, *args: _to(args[-1])
    yield socket.socket, "sendmsg", lambda sock, *args: _to(args[3]) if args[3:] else _to_peer(sock)
    for name in ("getaddrinfo", "gethostbyname", "gethostbyname_ex"):
        yield socket, name, _lookup
    yield socket, "gethostbyaddr", lambda host: _lookup(host, reverse=True)
    yield socket, "getnameinfo", lambda address, flags: _lookup(address[0], reverse=True)
    yield from _client_readers()
    yield from _process_readers()


def _client_readers() -> Iterator[tuple[Any, str, Reader]]:
    """These do not use the methods of Python's sockets, so they are stopped one level up."""
    for loop in ("uvloop:Loop", asyncio.proactor_events.BaseProactorEventLoop):
        yield loop, "sock_connect", lambda loop, sock, address: _to(address)
    yield "uvloop:Loop", "getaddrinfo", lambda loop, *args, **kwargs: _lookup(*args, **kwargs)
    yield "uvloop:Loop", "create_connection", _of_connection
    yield "uvloop:Loop", "create_unix_connection", lambda loop, _, path=None, **more: _to(path)
    yield "uvloop:Loop", "create_datagram_endpoint", _of_endpoint
    yield "aiohttp.connector:BaseConnector", "connect", _of_aiohttp
    yield "psycopg.connection", "conninfo_attempts", _of_conninfo
    yield "psycopg.connection_async", "conninfo_attempts_async", _of_conninfo
    for module in ("psycopg.connection", "psycopg.connection_async"):  # early 3.1 has no attempts
        yield module, "make_conninfo", lambda *_, **params: _of_conninfo(params)
    for kind in ("psycopg.connection:Connection", "psycopg.connection_async:AsyncConnection"):
        yield kind, "wait", _of_database
    yield "psycopg2", "_connect", _of_psycopg2
    for name in ("execute", "executemany", "callproc", "copy_from", "copy_to", "copy_expert"):
        yield "psycopg2.extensions:cursor", name, _of_cursor
    for name in ("commit", "tpc_commit", "lobject"):
        yield "psycopg2.extensions:connection", name, _of_database
    for owner, names in _NATIVE_CLIENTS.items():
        address = Address(f"a server through {owner.split(':')[0].split('.')[0]}", 0)
        for name in names.split():
            yield owner, name, lambda *_, _address=address, **more: Traffic(_address)
    for shape in _GRPC_SHAPES:
        yield f"grpc.aio._channel:{shape}MultiCallable", "__call__", _of_grpc
        for name in ("__call__", "with_call", "future"):
            if name == "__call__" or shape.endswith("Unary"):
                yield f"grpc._channel:_{shape}MultiCallable", name, _of_grpc


def _process_readers() -> Iterator[tuple[Any, str, Reader]]:
    for name in ("subprocess_exec", "subprocess_shell"):
        yield "uvloop:Loop", name, lambda loop, _, *words, **more: _of_process(*words, more)
    # A worker of `multiprocessing` starts with no audit event, or has been running all along.
    yield "multiprocessing.process:BaseProcess", "start", _of_worker
    yield "multiprocessing.queues:Queue", "put", _of_worker
    yield "multiprocessing.connection:Connection", "send", _of_worker
    yield "concurrent.futures.process:ProcessPoolExecutor", "submit", _of_worker
    for name in POOL_METHODS:
        yield "multiprocessing.pool:Pool", name, _of_worker


def _text(host: Any) -> str:
    return host.decode(errors="replace") if isinstance(host, bytes) else str(host)


def _to(address: Any) -> Traffic | None:
    """Return the traffic to an address, or None for the socket pair that wakes an event loop."""
    if not address:
        return None
    if not isinstance(address, tuple):
        return Traffic(Address(_text(address), 0))
    # On Windows, such a pair is a connection on loopback.
    pair_makers = ("socketpair", "_fallback_socketpair", "_write_to_self")
    if not hasattr(socket, "AF_UNIX") and any(f.f_code.co_name in pair_makers for f in stack()):
        return None
    return Traffic(Address(_text(address[0]), address[1]))


def _to_peer(sock: socket.socket, *_: Any, **more: Any) -> Traffic | None:
    with suppress(OSError):  # it is not connected, and will say so itself
        if traffic := _to(sock.getpeername()):
            # Servers set this option, and the connections that they accept inherit it.
            traffic.is_reply = bool(sock.getsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR))
        return traffic
    return None


def _lookup(
    host: Any, port: Any = None, *_: Any, reverse: bool = False, **more: Any
) -> Traffic | None:
    """Return the traffic of a DNS lookup, or None if no name server has to be asked."""
    if not host or (host := _text(host)) in ("localhost", socket.gethostname()):
        return None
    with suppress(ValueError):
        if ipaddress.ip_address(host).is_loopback or not reverse:
            return None
    return Traffic(Address(host, int(port) or None if str(port).isdigit() else None))


def _of_connection(
    loop: Any, _: Any, host: Any = None, port: Any = None, **more: Any
) -> Traffic | None:
    return _to(host and (host, int(port)))


def _of_endpoint(
    loop: Any, _: Any, local_addr: Any = None, remote_addr: Any = None, **more: Any
) -> Traffic | None:
    return _to(remote_addr or ("any address over UDP", 0))


def _of_aiohttp(connector: Any, request: Any, *_: Any, **more: Any) -> Traffic | None:
    return _to(getattr(connector, "path", None) or (request.url.host, request.url.port))


def _of_conninfo(params: dict[str, Any]) -> Traffic | None:
    port = str(params.get("port"))
    return _to((params.get("host") or "localhost", int(port) if port.isdigit() else 5432))


def _of_psycopg2(dsn: str, *_: Any, **more: Any) -> Traffic | None:
    return _of_conninfo(sys.modules["psycopg2.extensions"].parse_dsn(dsn))


def _of_cursor(cursor: Any, /, *_: Any, **more: Any) -> Traffic | None:
    return _of_database(cursor.connection)


def _of_database(link: Any, /, *_: Any, **more: Any) -> Traffic | None:
    return None if link.closed else _to((link.info.host, link.info.port))


def _of_worker(owner: Any, /, *_: Any, **more: Any) -> Traffic | None:
    return None if is_thread_pool(owner) else Traffic(PROCESS)


def is_thread_pool(pool: Any) -> bool:
    """Return whether it is the `multiprocessing.Pool` whose workers are threads."""
    return isinstance(pool, getattr(sys.modules.get("multiprocessing.pool"), "ThreadPool", ()))


def _of_grpc(*_: Any, **more: Any) -> Traffic:
    return Traffic(Address("a gRPC server", 0))  # a channel does not tell its address


def _of_process(*command: Any) -> Traffic | None:
    """Return the traffic of a new process, which may reach anything.

    None if Python or LangSmith asks about this machine, as with `uname` or `git describe`.
    """
    modules = [f"{frame.f_globals.get('__name__')}." for frame in stack()]
    plumbing = tuple(f"{name}." for name in _STARTERS)
    caller = next((each for each in modules if not each.startswith(plumbing)), "")
    if caller.startswith(("platform.", "uuid.", "ctypes.", "langsmith.env.")):
        return None
    is_mcp = any(each.startswith("mcp.client.") for each in modules)
    return Traffic(PROCESS, mcp_method="" if is_mcp else None, command=command)


def _of_request(request: Any) -> Traffic:
    url, body = request.url, httpx_body(request)
    traffic = Traffic(Address(url.host, url.port or (443 if url.scheme == "https" else 80)))
    if is_model_endpoint(request.method, url.path):
        traffic.asks_a_model = read_request(url.path, body) is not None
    elif any(frame.f_globals.get("__name__", "").startswith("mcp.client") for frame in stack()):
        with suppress(ValueError, AttributeError):
            traffic.mcp_method = json.loads(body or "{}").get("method", "")
    return traffic
