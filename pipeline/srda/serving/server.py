"""Bind a socket and serve a model on it."""

import ipaddress
import os
import socket
from contextlib import closing

import uvicorn
from threadpoolctl import threadpool_limits

from srda.model import Model
from srda.serving.app import create_app
from srda.serving.patience import PATIENCE_SECONDS, TimedProtocol
from srda.serving.service import Options
from srda_schemas import SrdaError

TOKEN_VARIABLE = "SRDA_TOKEN"
MIN_TOKEN_LENGTH = 16


class Server:
    """Making one takes the port, so that mistakes show before the model loads."""

    def __init__(self, host: str, port: int) -> None:
        self._token = os.environ.get(TOKEN_VARIABLE) or None
        try:
            family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
            if (
                not ipaddress.ip_address(address[0]).is_loopback
                and len(self._token or "") < MIN_TOKEN_LENGTH
            ):
                raise SrdaError(
                    f"{host} is not loopback; set {TOKEN_VARIABLE} to a secret of at least "
                    f"{MIN_TOKEN_LENGTH} characters"
                )
            self._socket = socket.create_server(address, family=family, backlog=1024)
        except OSError as error:
            raise SrdaError(
                f"cannot listen on {host}:{port}: {error.strerror}; see --port"
            ) from error
        # Connections inherit this. Without it, each answer waits 40 ms for an acknowledgement.
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if option := getattr(socket, "TCP_USER_TIMEOUT", None):  # Linux
            # The kernel then drops a client that stops reading its answer.
            self._socket.setsockopt(socket.IPPROTO_TCP, option, 1000 * PATIENCE_SECONDS)
        self.url = f"http://{f'[{host}]' if ':' in host else host}:{self._socket.getsockname()[1]}"

    def run(self, model: Model, options: Options) -> None:
        """Until Ctrl-C or SIGTERM."""
        # BLAS threads would spin on the cores that the backbone needs.
        with closing(model), threadpool_limits(1, "blas"):
            app = create_app(model, self._token, options)
            config = uvicorn.Config(
                app,
                log_level="warning",
                access_log=False,
                server_header=False,
                proxy_headers=False,
                http=TimedProtocol,
                ws="none",
                timeout_graceful_shutdown=10,
            )
            print(f"Serving {model.store.location} at {self.url}", flush=True)
            uvicorn.Server(config).run([self._socket])
