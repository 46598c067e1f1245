"""`ittd review`: a project in the browser."""

import argparse
import contextlib
import os
import signal
import socket
import sys
import tempfile
import threading
import webbrowser
from pathlib import Path

from ittd.cli.summaries import OTHER_COMMANDS
from ittd.review.server import HOST, open_server


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser("ittd review", description=OTHER_COMMANDS["review"][1])
    parser.add_argument("project", type=Path, help="the --state directory of `predict`")
    parser.add_argument("--port", type=int, default=0, help="by default any free port")
    parser.add_argument("--no_browser", action="store_true", help="only print the address")
    options = parser.parse_args(arguments)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with (
        open_server(options.project, options.port) as server,
        tempfile.TemporaryDirectory() as private_directory,
        contextlib.suppress(KeyboardInterrupt),
    ):
        print(f"Review {options.project} at {server.address}")
        if "SSH_CONNECTION" in os.environ or "SLURM_JOB_ID" in os.environ:
            print(f"On your own computer, first run: ssh -N -L {server.port}:{HOST}:{server.port} {socket.getfqdn()}")
        print("Each answer is saved as you give it. Ctrl+C ends the review.", flush=True)
        if not options.no_browser and _has_display():
            # Redirect through a file, because other users can read the token from a browser's command line.
            redirect_path = Path(private_directory, "review.html")
            redirect_path.write_text(f'<meta http-equiv="refresh" content="0; url={server.address}">')
            threading.Thread(target=webbrowser.open, args=[redirect_path.as_uri()], daemon=True).start()
        server.serve_page()


def _has_display() -> bool:
    """Return False where `webbrowser` would start a text browser in the terminal."""
    is_graphical = sys.platform != "linux" or bool({"DISPLAY", "WAYLAND_DISPLAY"} & os.environ.keys())
    return sys.stdout.isatty() and is_graphical
