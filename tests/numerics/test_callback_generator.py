from threading import Event

import pytest

from evobatch.numerics.callback_generator import run_as_generator


def test_the_callback_returns_sent_values_and_the_result_is_returned():
    steps = run_as_generator(lambda callback: callback(callback(1) + 1) * 2)
    assert [next(steps), steps.send(10)] == [1, 11]
    with pytest.raises(StopIteration, match="8"):
        steps.send(4)


def test_errors_propagate_and_closing_stops_the_routine():
    ended = Event()

    def invert_value(callback):
        try:
            return 1 / callback(1)
        finally:
            ended.set()

    next(steps := run_as_generator(invert_value))
    steps.close()
    assert ended.wait(60)
    next(steps := run_as_generator(invert_value))
    with pytest.raises(ZeroDivisionError):
        steps.send(0)
