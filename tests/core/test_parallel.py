import os
import sys

import pytest

from ittd.core.parallel import map_in_workers, use_workers


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_workers_keep_the_order_and_start_only_inside_the_context(monkeypatch):
    monkeypatch.setattr("ittd.core.parallel.BATCH_SIZE", 3)
    items, own_process = list(range(-10, 0)), str(os.getpid())
    with use_workers(2):
        assert map_in_workers(abs, items) == [abs(item) for item in items]
        process_ids = set(map_in_workers(os.readlink, ["/proc/self"] * 6))
    assert len(process_ids) == 2 and own_process not in process_ids
    assert set(map_in_workers(os.readlink, ["/proc/self"] * 6)) == {own_process}
