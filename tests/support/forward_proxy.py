"""A company's proxy, by HTTP or SOCKS. It knows only the hosts that it is given, which are all on loopback."""

import select
import socket
import socketserver
import threading
from contextlib import contextmanager
from urllib.parse import urlsplit


class _Handler(socketserver.BaseRequestHandler):
    def handle(self):
        client, first = self.request, self.request.recv(65536)
        if first[:1] == b"\5":
            client.sendall(b"\5\0")
            asked = client.recv(512)
            address, first = f"{asked[5:-2].decode()}:{int.from_bytes(asked[-2:])}", b""
            self.server.log.append(f"SOCKS {address}")
            client.sendall(b"\5\0\0\1" + bytes(6))
        else:
            self.server.log.append(first.partition(b"\r\n\r\n")[0].decode())
            method, address, _ = first.decode("latin-1").split(maxsplit=2)
            if method == "CONNECT":
                client.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
                first = b""
            else:
                address = urlsplit(address).netloc
                first = first.replace(f"http://{address}".encode(), b"", 1)
        with socket.create_connection(("127.0.0.1", self.server.ports[address])) as server:
            server.sendall(first)
            while data := (source := select.select([client, server], [], [])[0][0]).recv(65536):
                (server if source is client else client).sendall(data)


@contextmanager
def forward_proxy(ports):
    """`ports` has the loopback port for each `HOST:PORT`. The proxy has an `address`, and a `log` of request heads."""
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), _Handler) as proxy:
        proxy.daemon_threads = True
        proxy.ports, proxy.log, proxy.address = ports, [], f"127.0.0.1:{proxy.server_address[1]}"
        threading.Thread(target=proxy.serve_forever, args=(0.02,), daemon=True).start()
        yield proxy
        proxy.shutdown()
