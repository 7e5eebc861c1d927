"""A proxy between two private sockets, which counts a PostgreSQL client's messages and can delay or cut them off."""

import shutil
import socket
import threading
import time
from contextlib import suppress

from .servers import create_temp_directory

SOCKET_NAME = ".s.PGSQL.5432"
SHUTDOWN_WARNING = b"N\0\0\0\x18VWARNING\0Mshutdown\0\0"


class PostgresProxy:
    """A message is all that a client sends before the server's next reply. Each waits for `round_trip_seconds`."""

    def __init__(self, server, round_trip_seconds=0):
        self.server_path = str(server.directory / SOCKET_NAME)
        self.round_trip_seconds = round_trip_seconds
        self.message_count = 0
        # If set, the connection breaks after this many messages, as it does when the server crashes.
        self.last_message_number = None
        self.directory = create_temp_directory()
        self.url = f"postgresql://ctq@/postgres?host={self.directory}"
        self.listener = socket.create_server(str(self.directory / SOCKET_NAME), family=socket.AF_UNIX)
        self.connection_threads = []
        threading.Thread(target=self.accept_clients, daemon=True).start()

    def accept_clients(self):
        while True:
            try:
                client, _ = self.listener.accept()
            except OSError:
                return
            self.connection_threads.append(threading.Thread(target=self.serve_client, args=[client], daemon=True))
            self.connection_threads[-1].start()

    def serve_client(self, client):
        has_replied = threading.Event()
        has_replied.set()

        def forward_replies():
            with suppress(OSError):
                while reply := server.recv(1 << 20):
                    has_replied.set()
                    client.sendall(reply)

        with client, socket.socket(socket.AF_UNIX) as server, suppress(ConnectionError):
            server.connect(self.server_path)
            threading.Thread(target=forward_replies, daemon=True).start()
            while request := client.recv(1 << 20):
                if has_replied.is_set():
                    self.message_count += 1
                    time.sleep(self.round_trip_seconds)
                    has_replied.clear()
                if self.message_count == self.last_message_number:
                    # The client's next write fails, and it then reads a warning before the end of the stream.
                    client.shutdown(socket.SHUT_RD)
                    server.sendall(request)
                    time.sleep(0.1)
                    server.shutdown(socket.SHUT_RDWR)
                    client.sendall(SHUTDOWN_WARNING)
                    return
                server.sendall(request)

    def take_message_count(self):
        """Waits until all clients have disconnected, and returns the number of their messages since the last call."""
        while self.connection_threads:
            self.connection_threads.pop().join()
        message_count, self.message_count = self.message_count, 0
        return message_count

    def close(self):
        self.listener.shutdown(socket.SHUT_RDWR)
        self.listener.close()
        shutil.rmtree(self.directory)
