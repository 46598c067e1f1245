"""The execution context of a method, which makes its results independent of the caller's settings."""

import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack
from functools import cache, wraps

from threadpoolctl import ThreadpoolController


class _LearnerContext(threading.local):
    depth = 0

    def __enter__(self) -> None:
        if not self.depth:
            with ExitStack() as stack:
                if torch := sys.modules.get("torch"):  # a NumPy method must not import torch
                    stack.callback(torch.set_num_threads, torch.get_num_threads())
                    torch.set_num_threads(1)
                    stack.enter_context(torch.inference_mode(False))
                    stack.enter_context(torch.enable_grad())
                    stack.enter_context(torch.autocast("cpu", enabled=False))
                stack.enter_context(_get_thread_pool_controller().limit(limits=1, user_api="blas"))
                self._exit_stack = stack.pop_all()
        self.depth += 1

    def __exit__(self, *_: object) -> None:
        self.depth -= 1
        if not self.depth:
            self._exit_stack.close()

    def __call__[**Arguments, Result](self, function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
        @wraps(function)
        def call_in_context(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
            with self:
                return function(*args, **kwargs)

        return call_in_context


_context = _LearnerContext()


def get_learner_context() -> _LearnerContext:
    """Return a context with gradients enabled and one thread, because floating-point sums depend on the thread count.

    It is also a decorator. It is reentrant at no cost, so a loop may enter it once around many steps.
    """
    return _context


@cache
def _get_thread_pool_controller() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  (SciPy has its own BLAS, which the controller finds only if loaded)

    return ThreadpoolController()
