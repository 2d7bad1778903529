"""How quickly one task may ask a server, and when it should stop asking."""

import asyncio
import time
from collections import deque

# If this share of the last so many photos fail, the fault may be the source's.
WINDOW, HOPELESS_SHARE = 500, 0.95
# Requests may run this far ahead of their turn, since a sleep for each would cost more than the request.
SLACK_S = 0.02
LONGEST_PAUSE_S = 120


class Pace:
    def __init__(self, per_second: float) -> None:
        self.interval, self.next_turn, self.resume_at = 1 / per_second, 0.0, 0.0
        self.recent, self.failures = deque[bool](), 0
        self.sent_away = False

    async def wait_for_turn(self) -> bool:
        """False if there will be none."""
        while not self.sent_away:
            now = time.monotonic()
            turn = max(self.next_turn, self.resume_at, now)
            self.next_turn = turn + self.interval
            if turn > now + SLACK_S:
                await asyncio.sleep(turn - now)
            if self.resume_at <= time.monotonic() + SLACK_S:
                return True
        return False

    def pause(self, seconds: float) -> None:
        """A server that asks one request to wait means all of them. A long wait is left to the next run."""
        self.sent_away |= seconds > LONGEST_PAUSE_S
        self.resume_at = max(self.resume_at, time.monotonic() + seconds + SLACK_S)

    def record(self, failed: bool) -> None:
        self.recent.append(failed)
        self.failures += failed - (len(self.recent) > WINDOW and self.recent.popleft())

    def start_anew(self) -> None:
        self.recent, self.failures = deque(), 0

    @property
    def hopeless(self) -> bool:
        return self.failures >= WINDOW * HOPELESS_SHARE
