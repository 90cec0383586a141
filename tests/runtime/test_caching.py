import os
import signal
import threading

import pytest

from tilewright.caching import cached_property


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_child_forked_during_a_first_use_does_not_wait_for_the_parents_thread():
    started, finish = threading.Event(), threading.Event()

    class Slow:
        @cached_property
        def value(self):
            if threading.current_thread().name == "first":
                started.set()
                finish.wait()
            return 7

    slow = Slow()
    thread = threading.Thread(target=lambda: slow.value, name="first")
    thread.start()
    started.wait()
    if not (child := os.fork()):
        signal.alarm(10)
        os._exit(slow.value)
    finish.set()
    thread.join()
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7
