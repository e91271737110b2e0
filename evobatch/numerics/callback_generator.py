"""Turn a routine that takes a callback, such as an optimiser, into a generator of its requests."""

from collections.abc import Callable, Generator
from concurrent.futures import Future
from queue import SimpleQueue
from threading import Thread
from typing import Any


def run_as_generator[Result](
    routine: Callable[[Callable[[Any], Any]], Result],
) -> Generator[Any, Any, Result]:
    """Run `routine`, yielding wherever it calls its callback.

    The routine runs in a thread, only so that it can be suspended. Closing the generator ends that thread.

    Parameters
    ----------
    routine
        A function whose only argument is a callback of one argument.

    Yields
    ------
    object
        The argument of each call. Send the callback's value back. The generator returns the routine's result.
    """
    requests: SimpleQueue[tuple[Any, Future[Any]] | None] = SimpleQueue()
    outcome: Future[Result] = Future()

    def request_value(argument: Any) -> Any:
        """Pass `argument` to the generator's consumer, and return the value that it sends back."""
        requests.put((argument, response := Future[Any]()))
        return response.result()

    def run_routine() -> None:
        """Run `routine`, store its result or exception in `outcome`, and end the generator."""
        try:
            outcome.set_result(routine(request_value))
        except Exception as error:
            outcome.set_exception(error)
        requests.put(None)

    Thread(target=run_routine, daemon=True).start()
    while request := requests.get():
        argument, response = request
        try:
            response.set_result((yield argument))
        finally:
            response.cancel()  # no effect on a future that has its result
    return outcome.result()
