"""What the scripts share: how they start and stop, a stopwatch, and how they print a table."""

import signal
import time
from contextlib import contextmanager

import click
from rich import box
from rich.console import Console
from rich.table import Column, Table

# Wide enough that no row is wrapped.
LINE_WIDTH = 200

postgres_option = click.option("--postgres", is_flag=True, help="Start PostgreSQL, and use it.")


def run_script(command):
    """Run a click command. SIGTERM acts as Ctrl-C does, so its servers are stopped either way."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    command(show_default=True, help_option_names=["-h", "--help"])


class Stopwatch:
    """Each `with` block adds its length to `laps_ms`. `clock` gives seconds."""

    def __init__(self, clock=time.perf_counter):
        self.laps_ms = []
        self._clock = clock

    def __enter__(self):
        self._started = self._clock()
        return self

    def __exit__(self, *_):
        self.laps_ms.append((self._clock() - self._started) * 1e3)


@contextmanager
def printed_table(label, *headings):
    """Gives a function that adds a row. The rows are printed as Markdown however the block ends."""
    figures = (Column(heading, justify="right") for heading in headings)
    table = Table(label, *figures, box=box.MARKDOWN)
    try:
        yield table.add_row
    finally:
        Console(width=LINE_WIDTH, markup=False, highlight=False).print(table)
