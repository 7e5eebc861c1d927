"""Generates queue files of different shapes with awk, from a fixed seed."""

from pathlib import Path

from timing import Benchmark

# With this ratio of objects to lines, 36% of the lines are unique.
OBJECTS_PER_LINE = 0.39

# Each awk statement may modify `object`, `task` or `end`. `n` is the line number and `k` the object number.
SHAPES = {
    "usual": "",
    "all unique": 'object = "10673/" n',
    "all the same": 'object = "10673/1"',
    "UUIDs": 'object = sprintf("%08x-%04x-4%03x-a%03x-%012d", k * 7919 % 2^31, k % 65536, k % 4093, k % 4091, k)',
    "long paths": 'object = sprintf("/srv/archive/special collections/accession %d/series %d/box %d/folder %d/'
    'master images/uncompressed/scan %09d.tif", k % 97, k % 89, k % 83, k % 79, k)',
    "CRLF": r'end = "\r\n"',
    "padded fields": 'task = " " task " "; object = " " object',
    "many destructive tasks": 'if (rand() < 0.4) task = "removeaip"',
    "1% bad lines": 'if (rand() < 0.01) object = "a|b"',
}


def generate_input(bench: Benchmark, line_count: int, shape: str = "usual") -> str:
    """Returns the name of a file with `line_count` entries of `shape`, and creates it on first use."""
    file_name = f"{shape.replace(' ', '-').replace('%', '')}-{line_count}"
    if not Path(file_name).exists():
        bench.run_shell(
            f"""awk 'BEGIN {{
            srand(1)
            for (n = 0; n < {line_count}; n++) {{
                k = int(rand() * {line_count * OBJECTS_PER_LINE}); object = "10673/" k
                task = "transmitaip"; end = "\\n"
                {SHAPES[shape]}
                printf "curator%d@example.org|17%011d|%s|%s%s", n % 7, n, task, object, end
            }} }}' > {file_name}; sync {file_name}"""
        )
    return file_name


def make_fill_command(file_name: str) -> str:
    """Returns a shell command that replaces the contents of queue q with the file `file_name`."""
    return f"rm -rf queues/q; ctq enqueue q t --objects /dev/null; cp {file_name} queues/q/queue0"
