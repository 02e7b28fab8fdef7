"""How long the default policy spins, on a clock of the test's own."""

import pytest

from trtflow.engine import waiting


class Clock:
    """Also the stream, whose work ends at `end`."""

    now = end = spun = 0.0

    def perf_counter(self):
        return self.now

    def sleep(self, seconds):
        self.now += seconds

    def is_idle(self):
        self.now, self.spun = self.now + 1e-5, self.spun + 1e-5
        return self.now >= self.end

    def wait(self):
        self.now, self.spun = max(self.now, self.end), self.spun + max(0, self.end - self.now)

    def mark(self):
        pass

    def sleep_until_mark(self):
        self.now = max(self.now, self.end) + 2.5e-4


@pytest.mark.parametrize("length", [2e-4, 1e-3, 3e-3, 8e-3, 5e-2])
def test_auto_spins_briefly_from_the_first_call_and_soon_answers_on_time(monkeypatch, length):
    monkeypatch.setattr(waiting, "time", clock := Clock())
    waiter = waiting.Waiter()
    for _ in range(30):
        clock.end, clock.spun = clock.now + length, 0
        waiter.wait(clock, "auto", clock.now)
        assert clock.spun < 2.5e-3
    assert clock.now - clock.end <= length / 100
