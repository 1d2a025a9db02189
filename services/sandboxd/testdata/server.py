"""What the tests of allowed hosts try to reach: web pages, a TCP echo, and a UDP port. It logs all that arrives."""

import socket
import socketserver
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


for port, handler in (80, Page), (443, Page), (8080, Page), (7, Echo):
    threading.Thread(target=Server(("::", port), handler).serve_forever).start()

with socket.socket(socket.AF_INET6, socket.SOCK_DGRAM) as udp:
    udp.bind(("::", 53))
    print("ready", flush=True)
    while True:
        print("datagram", udp.recv(512), flush=True)
