import socket
from collections.abc import Callable
from ipaddress import ip_address
from pathlib import Path
from typing import Any

from nnctl.api.opening import open_model
from nnctl.data.preprocessing import Threshold
from nnctl.errors import InputError, require_extra
from nnctl.events import Listener, Notice

GRACE_SECONDS = 30  # for the requests that are under way when a signal comes


def serve(
    checkpoint: Path,
    host: str,
    port: int,
    listener: Listener,
    on_listening: Callable[[dict[str, Any]], None],
    *,
    most_bytes: int,
    threshold: Threshold | None = None,
    interval: float | None = None,
    device: str = "cpu",
) -> None:
    """Answer requests until a signal comes."""
    for module in ("starlette", "uvicorn"):
        require_extra(module, "serve")
    import uvicorn

    from nnctl.serving.app import application

    path, _, model = open_model(checkpoint, listener, device=device)
    app = application(model.deciding(threshold, interval), most_bytes)
    config = uvicorn.Config(app, log_level="error", access_log=False, timeout_graceful_shutdown=GRACE_SECONDS)
    with _listening(host, port) as listening:
        address, port = listening.getsockname()[:2]
        if not ip_address(address).is_loopback:
            listener(Notice("anyone who can reach this machine can use the model; the server asks for no password"))
        on_listening({"checkpoint": str(path), "url": f"http://{f'[{host}]' if ':' in host else host}:{port}"})
        uvicorn.Server(config).run([listening])


def _listening(host: str, port: int) -> socket.socket:
    try:
        listening = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise InputError(f"cannot listen: {error.strerror}; choose another --host or --port") from None
    listening.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or an answer's body would wait for an ACK
    return listening
