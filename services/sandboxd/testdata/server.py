"""What sandboxes try to reach: web pages, a TCP echo and a resolver. It logs all that arrives."""

import socket
import socketserver
import struct
import threading
from http.server import BaseHTTPRequestHandler


class Page(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        print("page", self.headers["Host"], self.path, flush=True)
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b"reached")


class Echo(socketserver.StreamRequestHandler):
    def handle(self) -> None:
        for line in self.rfile:
            print("line", line, flush=True)
            self.wfile.write(line)


class Server(socketserver.ThreadingTCPServer):
    address_family = socket.AF_INET6


def resolve(query: bytes) -> bytes:
    """Gives every name this server's address: mapped to IPv6 if it has "mapped" in it, and none if "missing"."""
    end = query.index(0, 12) + 5
    address = socket.inet_aton(socket.gethostbyname(socket.gethostname()))
    kind = 1
    if b"mapped" in query:
        kind, address = 28, bytes(10) + b"\xff\xff" + address
    found = query[end - 3] == kind and b"missing" not in query
    record = (
        struct.pack("!HHHIH", 0xC00C, kind, 1, 60, len(address)) + address
        if found
        else b""
    )
    return (
        query[:2] + struct.pack("!5H", 0x8180, 1, found, 0, 0) + query[12:end] + record
    )


for port, handler in (80, Page), (443, Page), (8080, Page), (7, Echo):
    threading.Thread(target=Server(("::", port), handler).serve_forever).start()

with socket.socket(socket.AF_INET6, socket.SOCK_DGRAM) as udp:
    udp.bind(("::", 53))
    print("ready", flush=True)
    while True:
        data, sender = udp.recvfrom(512)
        print("datagram", data, flush=True)
        if 0 in data[12:]:
            udp.sendto(resolve(data), sender)
