"""Connects a command's watchdog to those of the other ranks, however the ranks were launched."""

import os
from typing import Any

from ittd.core.processes import catch_stop_signals
from ittd.core.types import InputError
from ittd.core.watchdog import Rendezvous, get_watchdog


def connect_ranks_from_environment() -> None:
    """Connect before the arguments are parsed, if `torchrun` or a batch script has set `WORLD_SIZE`."""
    world_size = int(os.environ.get("WORLD_SIZE") or 1)
    is_torchrun = "TORCHELASTIC_RUN_ID" in os.environ
    if world_size == 1 or not (is_torchrun or os.environ.get("SLURM_STEP_NUM_TASKS") == str(world_size)):
        return
    catch_stop_signals()  # before the slow imports
    from lightning.fabric.plugins.environments import SLURMEnvironment, TorchElasticEnvironment

    environment = TorchElasticEnvironment() if is_torchrun else SLURMEnvironment()
    get_watchdog().connect(Rendezvous(_get_store_url(environment), environment.global_rank(), world_size))


def connect_ranks(strategy: Any) -> None:
    """Connect the ranks of a Trainer's or a Fabric's strategy. Call this before the strategy launches them."""
    if not hasattr(strategy, "num_processes") or (world_size := strategy.num_nodes * strategy.num_processes) == 1:
        return
    environment = strategy.cluster_environment
    try:
        environment.validate_settings(strategy.num_processes, strategy.num_nodes)
    except ValueError as error:
        raise InputError(str(error)) from error
    rank = environment.node_rank() * strategy.num_processes + environment.local_rank()
    rendezvous = Rendezvous(_get_store_url(environment), rank, world_size)
    if not environment.creates_processes_externally and strategy.num_processes > 1:
        # The watchdog replaces Lightning's observer of `procs`, which answers a child's exit status with SIGKILL.
        launcher = strategy.launcher
        rendezvous = rendezvous._replace(
            is_launched=lambda: bool(launcher.procs), on_connected=lambda: launcher.procs.clear()
        )
    get_watchdog().connect(rendezvous)


def _get_store_url(environment: Any) -> str:
    host = environment.main_address
    return f"tcp://{f'[{host}]' if ':' in host else host}:{environment.main_port}"
