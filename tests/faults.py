"""Injects a signal, an error or a delay into one rank of a real command."""

import functools
import importlib
import itertools
import os
import pkgutil
import signal
import sys
import time
from pathlib import Path

from helpers import start_process, wait_for_exit_codes

from ittd.__main__ import main
from ittd.core import watchdog
from ittd.core.types import InputError

MODULE = "ittd.lightning.module:DiscoveryModule"
ERROR_MESSAGE = "injected error"


def raise_error():
    raise InputError(ERROR_MESSAGE)


def send_sigterm():
    os.kill(os.getpid(), signal.SIGTERM)


def send_sigusr1():
    os.kill(os.getpid(), signal.SIGUSR1)


def send_sigkill():
    os.kill(os.getpid(), signal.SIGKILL)


def block_forever():
    time.sleep(3600)


def inject_fault(target, call_index, fault):
    """Call `fault` before call number `call_index` of `target`, which is `module:function` or `module:Class.method`."""
    module_name, _, qualified_name = target.partition(":")
    class_name, _, attribute = qualified_name.rpartition(".")
    owner = pkgutil.resolve_name(f"{module_name}:{class_name}") if class_name else importlib.import_module(module_name)
    original, call_indices = getattr(owner, attribute), itertools.count()

    @functools.wraps(original)
    def call_with_fault(*arguments, **options):
        if next(call_indices) == call_index:
            fault()
        return original(*arguments, **options)

    setattr(owner, attribute, call_with_fault)


def run_with_faults(arguments, injections, stop_timeout_seconds):
    sys.stderr = Path("stderr.txt").open("a", buffering=1)  # noqa: SIM115
    watchdog.STOP_TIMEOUT_SECONDS = stop_timeout_seconds
    for injection in injections:
        inject_fault(*injection)
    main(arguments)


def run_ranks_with_faults(arguments, environments, injections_by_rank, stop_timeout_seconds=150):
    """Return the exit status of each rank, and the lines that all ranks wrote to stderr."""
    Path("stderr.txt").write_text("")
    arguments = [str(argument) for argument in arguments]
    processes = [
        start_process(run_with_faults, arguments, injections_by_rank.get(rank, []), stop_timeout_seconds, **environment)
        for rank, environment in enumerate(environments)
    ]
    return wait_for_exit_codes(processes), Path("stderr.txt").read_text().splitlines()
