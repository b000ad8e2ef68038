"""The Locust users for a locustfile of your own, one class for each workload."""

from locust import events

from .locustfile import attach
from .user_group import StoreUser

__all__ = ["ChurnUser", "HerdUser", "HotChatUser", "ManyChatsUser", "SpreadUser"]


class HerdUser(StoreUser):
    """All claimers go for each new question."""

    abstract, workload = True, "herd"


class ChurnUser(HerdUser):
    """A herd that comes back to its questions as they are released and as they expire."""

    abstract, workload = True, "churn"


class SpreadUser(StoreUser):
    """Each claimer has questions of its own, and now and then goes for a neighbour's."""

    abstract, workload = True, "spread"


class HotChatUser(StoreUser):
    """All writers are on one chat at a time."""

    abstract, workload = True, "hot-chat"


class ManyChatsUser(StoreUser):
    """Each writer sends a growing snapshot to a chat of its own."""

    abstract, workload = True, "many-chats"


events.init.add_listener(attach)  # type: ignore[no-untyped-call]
