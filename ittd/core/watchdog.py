"""A thread that ends all ranks of a command together, with one message, whatever their main threads are doing.

Every `POLL_SECONDS`, each rank sends its state to rank 0, which replies with the states of all ranks. The connection
is independent of the process groups of the main thread, which may be blocked in a collective or not exist yet.
"""

import contextlib
import math
import os
import sys
import threading
import time
from collections.abc import Callable
from enum import IntEnum
from typing import Any, NamedTuple, NoReturn

from ittd.core.processes import EXIT_INTERRUPTED, is_stop_requested, request_stop

POLL_SECONDS = 0.1
STOP_TIMEOUT_SECONDS = 15  # from a stop signal to a forced exit; SLURM sends SIGKILL after 30 by default
CONNECT_TIMEOUT_SECONDS = 60  # how long a rank that must exit waits for ranks that are still starting
INTERRUPTED_MESSAGE = "Stopped by a signal before the end. A named run or SLURM job continues when repeated."


class RankState(IntEnum):
    RUNNING = 0
    STOPPING = 1  # it has received a stop signal, and has time left to save a snapshot
    SUCCEEDED = 2
    INTERRUPTED = 3
    FAILED = 4
    LOST = 5  # its connection was closed without a final state


class Rendezvous(NamedTuple):
    """Where the ranks connect.

    Args:
        url: The address of the run's TCP store, as `tcp://HOST:PORT`.
        rank: This process's global rank.
        world_size: The number of ranks.
        is_launched: Returns False as long as this process has yet to start the other ranks.
        on_connected: Called when all ranks have connected.
    """

    url: str
    rank: int
    world_size: int
    is_launched: Callable[[], bool] = lambda: True
    on_connected: Callable[[], None] = lambda: None


class Watchdog:
    """Supervises one command. Until `connect` is called, it only enforces `STOP_TIMEOUT_SECONDS`."""

    def __init__(self) -> None:
        self._rendezvous: Rendezvous | None = None
        self._store: Any = None
        self._group: Any = None
        self._final_state, self._message = RankState.RUNNING, ""
        self._stop_time = self._finish_time = math.inf
        self._is_finished = threading.Event()
        self._thread = threading.Thread(target=self._supervise_ranks, name="watchdog", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def connect(self, rendezvous: Rendezvous) -> None:
        """Connect to the other ranks in the background. Only the first call has an effect."""
        if self._rendezvous is None:
            self._rendezvous = rendezvous
            threading.Thread(target=self._create_group, args=(rendezvous,), daemon=True).start()

    def wait_for_ranks(self) -> None:
        """Block, without a timeout, until all ranks have called this."""
        if self._rendezvous is None:
            return
        while self._group is None:
            time.sleep(POLL_SECONDS)
        world_size, count = self._rendezvous.world_size, self._store.add("waiting", 1)
        while self._store.add("waiting", 0) < math.ceil(count / world_size) * world_size:
            time.sleep(POLL_SECONDS)

    def finish(self, state: RankState, message: str = "") -> None:
        """Report the command's result, and wait for the other ranks.

        With several ranks, this returns only if all have succeeded. Otherwise the process exits, and one rank prints
        its `message`. A single process always returns, and the caller prints the message.
        """
        self._message, self._finish_time, self._final_state = message, time.monotonic(), state
        self._is_finished.set()
        self._thread.join()
        self._group = self._store = None

    def _create_group(self, rendezvous: Rendezvous) -> None:
        from torch import distributed

        while not rendezvous.is_launched():
            if self._is_finished.wait(POLL_SECONDS):
                return
        try:
            store, rank, world_size = next(distributed.rendezvous(*rendezvous[:3]))
            # The store of `torchrun` outlives a restart of the ranks.
            self._store = distributed.PrefixStore(f"ittd/{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}", store)
            self._group = distributed.ProcessGroupGloo(self._store, rank, world_size)
        except RuntimeError as error:
            _exit_process(1, f"Error: Rank {rendezvous.rank} could not connect to {rendezvous.url}: {error}")
        rendezvous.on_connected()

    def _supervise_ranks(self) -> None:
        while True:
            state = self._get_state()
            if self._group is not None:
                states = self._exchange_states(state)
                if all(state == RankState.SUCCEEDED for state in states):
                    return self._acknowledge_exit()
                self._react_to_states(states)
            elif self._rendezvous is not None and (self._rendezvous.is_launched() or self._store is not None):
                waiting_seconds = time.monotonic() - min(self._finish_time, self._stop_time)
                if waiting_seconds > CONNECT_TIMEOUT_SECONDS:
                    if state == RankState.SUCCEEDED:
                        return None
                    is_failed = state == RankState.FAILED
                    _exit_process(1 if is_failed else EXIT_INTERRUPTED, self._message or INTERRUPTED_MESSAGE)
            elif self._is_finished.is_set():
                return None
            elif state == RankState.INTERRUPTED:
                _exit_process(EXIT_INTERRUPTED, INTERRUPTED_MESSAGE)
            if self._is_finished.is_set():
                time.sleep(POLL_SECONDS)
            else:
                self._is_finished.wait(POLL_SECONDS)

    def _get_state(self) -> RankState:
        if self._final_state != RankState.RUNNING or not is_stop_requested():
            return self._final_state
        self._stop_time = min(self._stop_time, time.monotonic())
        is_overdue = time.monotonic() - self._stop_time > STOP_TIMEOUT_SECONDS
        return RankState.INTERRUPTED if is_overdue else RankState.STOPPING

    def _exchange_states(self, own_state: RankState) -> list[RankState]:
        import torch

        group = self._group
        states = torch.full((group.size(),), RankState.RUNNING)
        states[group.rank()] = own_state
        if group.rank() == 0:
            for rank in range(1, group.size()):
                if not _try_transfer(group.recv, states[rank : rank + 1], rank):
                    states[rank] = RankState.LOST
            for rank in range(1, group.size()):
                _try_transfer(group.send, states, rank)
        elif not (_try_transfer(group.send, torch.tensor([own_state]), 0) and _try_transfer(group.recv, states, 0)):
            states[0] = RankState.LOST
        return [RankState(state) for state in states.tolist()]

    def _react_to_states(self, states: list[RankState]) -> None:
        """Every rank gets the same `states`, so all agree on the exit status and on the rank that prints."""
        if RankState.LOST in states:  # any errors of other ranks are a consequence
            lost_rank = states.index(RankState.LOST)
            message = f"Error: Rank {lost_rank} ended unexpectedly. It was killed, ran out of memory or lost its node."
            self._exit_together(1, message, printing_rank=int(lost_rank == 0))
        if RankState.FAILED in states:
            failed_rank = states.index(RankState.FAILED)
            suffix = f" (on rank {failed_rank})" if failed_rank else ""
            self._exit_together(1, self._message + suffix, printing_rank=failed_rank)
        if RankState.INTERRUPTED in states and states[0] >= RankState.SUCCEEDED:  # rank 0 writes the snapshot
            self._exit_together(EXIT_INTERRUPTED, INTERRUPTED_MESSAGE, printing_rank=0)
        if RankState.STOPPING in states or RankState.INTERRUPTED in states:
            request_stop()

    def _exit_together(self, status: int, message: str, printing_rank: int) -> NoReturn:
        if self._group.rank() == printing_rank:
            print(message, file=sys.stderr, flush=True)
        self._acknowledge_exit()
        _exit_process(status)

    def _acknowledge_exit(self) -> None:
        """Keep rank 0 connected until the other ranks have read the final states."""
        import torch

        if self._group.rank() > 0:
            _try_transfer(self._group.send, torch.zeros(1), 0)
        else:
            for rank in range(1, self._group.size()):
                _try_transfer(self._group.recv, torch.zeros(1), rank)


def _try_transfer(operation: Callable[..., Any], tensor: Any, peer_rank: int) -> bool:
    """Send or receive `tensor`, and return False if the connection is closed."""
    try:
        operation([tensor], peer_rank, 0).wait()
    except RuntimeError:
        return False
    return True


def _exit_process(status: int, message: str = "") -> NoReturn:
    """Exit without the interpreter's shutdown, which would wait for the main thread and for pending collectives."""
    with contextlib.suppress(OSError, ValueError):
        sys.stdout.flush()
        print(message, end="\n" if message else "", file=sys.stderr, flush=True)
    os._exit(status)


_current_watchdog = Watchdog()


def start_watchdog() -> Watchdog:
    """Start the watchdog of a new command."""
    global _current_watchdog
    _current_watchdog = Watchdog()
    _current_watchdog.start()
    return _current_watchdog


def get_watchdog() -> Watchdog:
    return _current_watchdog
