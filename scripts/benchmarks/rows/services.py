"""Real services under load, with points that never stop them."""

from ..row import AtLeast, Cell, Row
from ..services import points
from ..services.catalogue import REDIS, SERVICES, Service
from ..services.speed import Debugged, Undebugged

# The end of each row's name, and its column in the chart.
KINDS = {
    "50-breaks": ("50 breakpoints", points.fifty_breaks),
    "watch-8": ("8-byte watch", points.small_watch),
    "watch-256": ("256-byte watch", points.large_watch),
    "condition": ("False condition", points.false_condition),
    "trace": ("Tracepoint", points.tracepoint),
}
BUSY_PAGE = ("Busy-page watch", points.busy_page_watch)


def service_row(
    service: Service, kind: str, column: str, place: points.Placing, user: bool, goal: float = 0.9
) -> Row:
    undebugged = Undebugged(service, user)
    return Row(
        f"{service.name}-{kind}" + "-user" * user,
        "req/s",
        Debugged(undebugged, place),
        AtLeast(goal) if goal else None,
        undebugged,
        against="undebugged",
        # gdbserver uses no privilege, so one figure serves for both users.
        beside=not user,
        # A service's speed shifts from second to second, so only neighbours are comparable.
        paired=True,
        cell=Cell(service.title, column, user),
    )


ROWS = [
    service_row(service, kind, *KINDS[kind], user)
    for service in SERVICES
    for kind in KINDS
    for user in (False, True)
]
ROWS.append(service_row(REDIS, "watch-busy-page", *BUSY_PAGE, user=False, goal=0))
