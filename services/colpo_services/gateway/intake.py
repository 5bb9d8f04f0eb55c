"""What the listeners do alike with a message."""

from collections.abc import Sequence

from colpo.domain.events import Held, Intake


def broken_whole(items: Sequence[Intake]) -> Held | None:
    """The held message, if nothing in it could be tied to a specimen."""
    if len(items) == 1 and isinstance(items[0], Held) and items[0].specimen_id is None:
        return items[0]
    return None
