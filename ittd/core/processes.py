"""Communication between the ranks of a run, and the signals that stop it."""

import atexit
import contextlib
import gc
import signal
import socket
import sys
from datetime import timedelta
from functools import cache
from typing import Any
from weakref import WeakKeyDictionary

EXIT_INTERRUPTED = 75  # EX_TEMPFAIL: run the same command again
STOP_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGUSR1") if hasattr(signal, name)]
# Work on rank 0 may take any time. A rank that exits closes its connections, which ends the wait at once.
CONTROL_TIMEOUT = timedelta(days=20)
_is_catching_signals = _is_stop_requested = False
_control_groups: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()  # by default process group


class Interrupted(SystemExit):
    """Raised on every rank at the same point between samples, after SIGTERM or SIGUSR1 on any of them."""

    def __init__(self) -> None:
        super().__init__(EXIT_INTERRUPTED)


def catch_stop_signals() -> None:
    """Make SIGTERM and SIGUSR1 request a stop instead of terminating the process."""
    global _is_catching_signals
    # Python runs a handler only when the main thread leaves native code, but writes to this socket immediately.
    signal.set_wakeup_fd(_get_wakeup_sockets()[1].fileno(), warn_on_full_buffer=False)
    _is_catching_signals = True
    for signal_number in STOP_SIGNALS:
        signal.signal(signal_number, lambda *_: request_stop())
    if hasattr(signal, "pthread_sigmask"):  # a process inherits the signal mask of its parent
        signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)


def get_caught_signals() -> list[int]:
    return STOP_SIGNALS if _is_catching_signals else []


def request_stop() -> None:
    global _is_stop_requested
    _is_stop_requested = True


def is_stop_requested() -> bool:
    """Return whether a stop signal has arrived. Any thread may call this."""
    if _is_catching_signals:
        with contextlib.suppress(BlockingIOError):
            if set(_get_wakeup_sockets()[0].recv(4096)) & set(STOP_SIGNALS):
                request_stop()
    return _is_stop_requested


@cache
def _get_wakeup_sockets() -> tuple[socket.socket, socket.socket]:
    sockets = socket.socketpair()
    for endpoint in sockets:
        endpoint.setblocking(False)
        atexit.register(endpoint.detach)  # the descriptor must stay valid while signals can arrive
    return sockets


def get_rank_and_size() -> tuple[int, int]:
    distributed = sys.modules.get("torch.distributed")  # some commands never import torch
    if distributed and distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    return 0, 1


def gather_objects[Value](value: Value) -> list[Value]:
    """Return every rank's `value` on every rank.

    It uses a Gloo group of its own, so it neither synchronizes the GPU nor is subject to the default group's timeout.
    """
    values = [value] * get_rank_and_size()[1]
    if len(values) > 1:
        import torch
        from torch import distributed

        with torch.inference_mode(False):  # Gloo's threads cannot write to inference tensors
            if (world := distributed.group.WORLD) not in _control_groups:
                _control_groups[world] = distributed.new_group(backend="gloo", timeout=CONTROL_TIMEOUT)
                atexit.register(_destroy_process_groups)  # not at import, because a fork server clears exit handlers
            distributed.all_gather_object(values, value, _control_groups[world])
    return values


def _destroy_process_groups() -> None:
    """Join Gloo's threads while Python still runs, because one that frees a tensor later aborts the process."""
    _control_groups.clear()
    if get_rank_and_size()[1] > 1:
        from torch import distributed

        distributed.destroy_process_group()
        gc.collect()  # the threads end with the group's last reference, which an unreachable DDP wrapper may hold
