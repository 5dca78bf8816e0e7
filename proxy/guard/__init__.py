"""Where the rules meet the store: load, call a rule of `core`, commit, retry.

The listeners use what is exported here, and `queries` to read outside a transaction.
"""

from proxy.guard.guard import Guard
from proxy.guard.model_reservation import ModelReservation
from proxy.guard.reservation import Reservation, collect_reservations
from proxy.guard.tool_reservation import ToolReservation

__all__ = ["Guard", "ModelReservation", "Reservation", "ToolReservation", "collect_reservations"]
