"""A minimal beanstalkd client for the baseline: `put SOCKET FILE` loads FILE's lines, `consume SOCKET` drains them."""

import socket
import sys


def main() -> None:
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(sys.argv[2])
        responses = connection.makefile("rb")
        if sys.argv[1] == "put":
            with open(sys.argv[3], "rb") as lines:
                for line in lines:
                    connection.sendall(b"put 0 0 60 %d\r\n%s\r\n" % (len(line), line))
                    responses.readline()
            return
        while True:
            connection.sendall(b"reserve-with-timeout 0\r\n")
            fields = responses.readline().split()
            if fields[0] != b"RESERVED":
                return
            responses.read(int(fields[2]) + 2)
            connection.sendall(b"delete %s\r\n" % fields[1])
            responses.readline()


if __name__ == "__main__":
    main()
