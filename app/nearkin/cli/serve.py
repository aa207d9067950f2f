"""Running the server."""

import os
import signal
import socket
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from nearkin.cli.installation import DEFAULT_PORT, create_context, get_base_url
from nearkin.core.errors import InputError

if TYPE_CHECKING:
    from nearkin.services.context import AppContext

LOOPBACK_HOST = "127.0.0.1"
SHUTDOWN_TIMEOUT_SECONDS = 10
PortOption = Annotated[int, typer.Option(min=1, max=65535)]


def serve(
    port: PortOption = DEFAULT_PORT,
    workers: Annotated[int, typer.Option(min=1, help="Server processes.")] = 1,
    host: Annotated[str, typer.Option(help="The address to listen on. Put TLS in front of any other.")] = LOOPBACK_HOST,
) -> None:
    """Migrate the database, then serve and run background jobs."""
    context = create_context()
    with _open_listener(host, port) as listener:
        print(f"Nearkin is at {get_base_url(context, port)}", file=sys.stderr)
        _run_server(context, listener, workers)


def demo(port: PortOption = DEFAULT_PORT) -> None:
    """Serve the demo cohorts, and print a one-time sign-in link."""
    from nearkin.db.models.accounts import CredentialKind
    from nearkin.services.accounts import credentials
    from nearkin.services.operations.demo import create_demo_cohorts

    context = create_context()
    with _open_listener(LOOPBACK_HOST, port) as listener:
        admin, cohort_id = create_demo_cohorts(context)
        secret = credentials.issue_credential(context, admin, CredentialKind.sign_in_link)
        print("Open this link to answer the first question. Ctrl-C stops the demo.", file=sys.stderr)
        print(f"{get_base_url(context, port)}/enter/{secret}?next=/cohorts/{cohort_id}/work", flush=True)
        _run_server(context, listener, worker_count=1)


def _open_listener(host: str, port: int) -> socket.socket:
    """Opened before any address is printed, so that an early visitor waits and is not refused."""
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise InputError(f"Cannot listen on {host}:{port}. {error.strerror}. Choose another --port.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or each reply can wait 40 ms for an ACK
    return listener


def _run_server(context: AppContext, listener: socket.socket, worker_count: int) -> None:
    import uvicorn
    from uvicorn.supervisors import Multiprocess

    from nearkin.core.logging_config import configure_logging
    from nearkin.worker.supervisor import run_supervisor

    configure_logging()
    # No access log: paths hold patients' ids and one-time secrets.
    config = uvicorn.Config(
        "nearkin.web.application:create_app_from_environment",
        factory=True,
        workers=worker_count,
        log_config=None,
        access_log=False,
        server_header=False,
        timeout_keep_alive=75,
        timeout_graceful_shutdown=SHUTDOWN_TIMEOUT_SECONDS,
        timeout_worker_healthcheck=120,  # a process that is busy with a large table is not a hung one
        forwarded_allow_ips=context.settings.trusted_proxies,
        ws="none",
    )
    # Once it has drained, uvicorn raises the signal again. By default that would skip everything below.
    for signal_number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(signal_number, lambda *_: sys.exit(0))
    with run_supervisor(context):
        if worker_count == 1:
            uvicorn.Server(config).run([listener])
        else:
            with _enable_multiprocess_metrics(context):
                Multiprocess(config, sockets=[listener]).run()


@contextmanager
def _enable_multiprocess_metrics(context: AppContext) -> Iterator[None]:
    """Aggregate metrics through memory-mapped files, in shared memory since a full disk would crash their writers."""
    if not context.settings.metrics_token:
        yield
        return
    shared_memory = Path("/dev/shm")
    with tempfile.TemporaryDirectory(
        prefix="nearkin-metrics-", dir=shared_memory if shared_memory.is_dir() else None
    ) as directory:
        os.environ["PROMETHEUS_MULTIPROC_DIR"] = directory
        yield
