"""Servers on loopback that play what the real broker cannot: a bad network, and web services."""

import json
import socket
import socketserver
import ssl
import struct
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

PRODUCE, METADATA, FIND_COORDINATOR, SYNC_GROUP = 0, 3, 10, 14
SASL_HANDSHAKE, INIT_PRODUCER_ID, SASL_AUTHENTICATE = 17, 22, 36


def tls_for_loopback(authority, *, asks_for_certificate=False):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    if asks_for_certificate:
        authority.configure_trust(context)
        context.verify_mode = ssl.CERT_REQUIRED
    return context


@contextmanager
def _serving(server, tls):
    server.daemon_threads = True
    if tls:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
    threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
    try:
        yield f"127.0.0.1:{server.server_address[1]}"
    finally:
        server.shutdown()
        server.server_close()


@contextmanager
def _web_server(answer, tls, port=0):
    """`answer(request)` gives a status, headers, and bytes or an iterator of them."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            status, headers, body = answer(self)
            if isinstance(body, bytes):
                headers, body = headers | {"Content-Length": str(len(body))}, [body]
            with suppress(OSError):  # the client has hung up
                self.send_response(status)
                for header in headers.items():
                    self.send_header(*header)
                self.end_headers()
                self.wfile.writelines(body)

        do_POST = do_GET

        def log_message(self, *_):
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 64

    with _serving(Server(("127.0.0.1", port), Handler), tls) as address:
        yield f"{'https' if tls else 'http'}://{address}"


def file_server(answer, tls=None, port=0):
    """Gives its URL. `answer(path)` gives a status, headers and a body."""
    return _web_server(lambda request: answer(request.path), tls, port)


def web_service(answer, tls=None):
    """Gives its URL. `answer(path, headers, body)` gives a status and a JSON document."""

    def in_json(request):
        body = request.rfile.read(int(request.headers.get("Content-Length", 0)))
        status, document = answer(request.path, request.headers, body.decode())
        return status, {}, json.dumps(document).encode()

    return _web_server(in_json, tls)


@contextmanager
def relay(broker, meddle, tls=None):
    """Stand before a real broker, and give the address at which clients then find it.

    `meddle(api, request, ask)` gives the response, which `ask()` gets from the broker, or None to
    hang up.
    """

    def exchange(stream, frame):
        if frame is not None:
            stream.write(struct.pack(">i", len(frame)) + frame)
            stream.flush()
        return stream.read(int.from_bytes(stream.read(4)))

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            ports = broker.port, self.server.server_address[1]
            real, own = (b"127.0.0.1" + struct.pack(">i", port) for port in ports)
            with suppress(OSError), socket.create_connection(("127.0.0.1", broker.port)) as far:
                client, server, response = self.request.makefile("rwb"), far.makefile("rwb"), None
                while request := exchange(client, response):
                    api = int.from_bytes(request[:2])
                    if not (
                        response := meddle(api, request, lambda r=request: exchange(server, r))
                    ):
                        return
                    if api in (METADATA, FIND_COORDINATOR):
                        response = response.replace(real, own)

    with _serving(socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler), tls) as address:
        yield address
