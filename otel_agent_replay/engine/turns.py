"""Whose turn it is: the recorded order in which concurrent answers reached the agent."""

from collections import defaultdict, deque

from otel_agent_replay.model.run import Turn


class TurnOrder:
    """Each answer takes a position in the order, and is due once all earlier positions have passed.

    A turn may have several positions: a streamed step has one for each chunk that something else came between.
    """

    def __init__(self, order: list[Turn]) -> None:
        self._order = order
        # The position after all others. It is due once they have all passed.
        self.end = len(order)
        # The first position that has not passed.
        self.head = 0
        self._has_passed = bytearray(self.end + 1)
        self._positions: defaultdict[Turn, list[int]] = defaultdict(list)
        for position, turn in enumerate(order):
            self._positions[turn].append(position)
        self._untaken = {turn: deque(positions) for turn, positions in self._positions.items()}

    @property
    def due_turn(self) -> Turn:
        """The turn that all later ones are waiting for."""
        return self._order[self.head]

    def remaining(self, turn: Turn) -> int:
        """Return how many of the turn's positions have not been taken."""
        return len(self._untaken.get(turn, ()))

    def peek(self, turn: Turn) -> int | None:
        """Return the position that `take` would."""
        untaken = self._untaken.get(turn)
        return untaken[0] if untaken else None

    def take(self, turn: Turn) -> int | None:
        """Take the turn's next position, if it has one left."""
        untaken = self._untaken.get(turn)
        return untaken.popleft() if untaken else None

    def take_all(self, turn: Turn) -> list[int]:
        """Take the rest of the turn's positions, and return them with those taken before."""
        self._untaken.pop(turn, None)
        return self._positions.get(turn, [])

    def is_due(self, position: int) -> bool:
        return position <= self.head or bool(self._has_passed[position])

    def mark_passed(self, *positions: int) -> None:
        for position in positions:
            self._has_passed[position] = True
        while self.head < self.end and self._has_passed[self.head]:
            self.head += 1
