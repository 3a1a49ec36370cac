"""Registers the commands, and converts every expected failure to one line and an exit code."""

import gc
import logging
import signal
import sys
from collections.abc import Callable, Sequence
from types import FrameType
from typing import Annotated, NoReturn

import typer

from dctgpu import __version__
from dctgpu.cli import (
    align,
    annotate,
    build,
    cluster,
    compare,
    databases,
    doctor,
    domains,
    download,
    plot,
    search,
    subset,
    training,
)
from dctgpu.core.errors import DctgpuError, UsageError

EXIT_SUCCESS = 0
EXIT_FAILURE = 1
EXIT_USAGE = 2
# Collections while torch is imported, and at exit, would take a fifth of a short run.
GC_ALLOCATION_THRESHOLD = 100_000
COMMANDS: dict[str, Callable[..., None]] = {
    "download": download.download,
    "build-db": build.build_db,
    "search": search.search,
    "annotate": annotate.annotate,
    "compare": compare.compare,
    "cluster": cluster.cluster,
    "domains": domains.domains,
    "align": align.align,
    "index": databases.index,
    "merge": databases.merge,
    "subset": subset.subset,
    "import": databases.import_db,
    "export": databases.export,
    "info": databases.info,
    "train": training.train,
    "doctor": doctor.doctor,
}

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command_name, command in COMMANDS.items():
    app.command(command_name)(command)
app.add_typer(plot.app, name="plot")


@app.callback(invoke_without_command=True)
def _handle_global_options(
    version: Annotated[bool, typer.Option("--version", help="Show the version.")] = False,
) -> None:
    """Protein domains and remote homologs from sequence alone, on a GPU."""
    if version:
        print(__version__)
        raise typer.Exit


class _Interrupted(BaseException):
    """Ctrl-C or SIGTERM. Unlike KeyboardInterrupt, it passes through typer."""


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command in `argv`, by default the process's arguments, and return its exit code."""
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(logging.Formatter("dctgpu: %(message)s"))
    log = logging.getLogger("dctgpu")
    log.addHandler(handler)
    try:
        app(args=argv, prog_name="dctgpu")
    except SystemExit as exit_request:
        return int(exit_request.code or EXIT_SUCCESS)
    except DctgpuError as error:
        log.error("error: %s", error)
        return EXIT_USAGE if isinstance(error, UsageError) else EXIT_FAILURE
    except OSError as error:
        prefix = f"{error.filename}: " if error.filename else ""
        log.error("error: %s%s", prefix, error.strerror or error)
    except MemoryError:
        log.error("error: out of memory")
    except RuntimeError as error:
        if type(error).__name__ != "OutOfMemoryError":  # torch's, which is slow to import
            raise
        log.error("error: the GPU is out of memory; free it, or pass another --device")
    except _Interrupted:
        log.error("stopped; a download, a build, or a search with -o, resumes when it is run again")
    finally:
        log.removeHandler(handler)
    return EXIT_FAILURE


def run() -> NoReturn:
    """The entry point: run `main` with signal handlers, and exit."""

    def raise_interrupted(_signal_number: int, _frame: FrameType | None) -> None:
        raise _Interrupted

    signal.signal(signal.SIGINT, raise_interrupted)
    signal.signal(signal.SIGTERM, raise_interrupted)
    gc.set_threshold(GC_ALLOCATION_THRESHOLD)
    exit_code = main()
    # While Python shuts down, an exception from the handler would print a traceback.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    if "triton" not in sys.modules:  # its bindings would report frozen objects as leaks
        gc.freeze()
    sys.exit(exit_code)
