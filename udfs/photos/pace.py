"""How quickly one task may ask a server, and when it should stop asking."""

import asyncio
import time
from collections import deque

from divshift.udfs.photos.noticeboard import Share

# If this share of the last so many photos fail, the fault may be the source's.
WINDOW = 500
HOPELESS_SHARE = 0.95
# Requests may run this far ahead of their turn, since a sleep for each would cost more than the request.
SLACK_S = 0.02
LONGEST_PAUSE_S = 120


class Pace:
    def __init__(self, per_second: float, share: Share) -> None:
        """`per_second` is for the whole job."""
        self.per_second = per_second
        self.share = share
        self.queue = asyncio.Lock()
        self.next_turn = 0.0
        self.recent = deque[bool]()
        self.failures = 0
        self.sent_away = False

    async def wait_for_turn(self) -> bool:
        """Returns False if there will be no turn."""
        async with self.queue:
            while not self.sent_away and (wait_s := self.next_turn - time.monotonic()) > SLACK_S:
                await asyncio.sleep(wait_s)
            self.next_turn = max(self.next_turn, time.monotonic()) + self.share.among / self.per_second
        return not self.sent_away

    def pause(self, seconds: float) -> None:
        """A server that asks one request to wait means all of them. A long wait is left to the next run."""
        self.sent_away |= seconds > LONGEST_PAUSE_S
        self.next_turn = max(self.next_turn, time.monotonic() + seconds + SLACK_S)

    def record(self, failed: bool) -> None:
        self.recent.append(failed)
        self.failures += failed
        if len(self.recent) > WINDOW:
            self.failures -= self.recent.popleft()

    def start_anew(self) -> None:
        self.recent.clear()
        self.failures = 0

    @property
    def hopeless(self) -> bool:
        return self.failures >= WINDOW * HOPELESS_SHARE
