"""Every route of the reviewers' listener. A new group of routes is one line here."""

from proxy.review import api, exports, metrics, openapi, usage
from proxy.review.inbox import groups, queue, runs, signal, spend
from proxy.review.insights import api as insights
from proxy.review.notify import dead_letters
from proxy.review.routes import ReviewerRequest, Routes

routes = Routes()


@routes.api("GET", "/api/v1/openapi.json")
async def get_description(req: ReviewerRequest) -> openapi.Schema:
    """Read this description."""
    return openapi.describe(route for route in ROUTES if not route.is_page)


# The pages with a `nav` label appear in the navigation in this order.
ROUTES = [
    *queue.routes,
    *groups.routes,
    *signal.routes,
    *runs.routes,
    *spend.routes,
    *api.routes,
    *insights.routes,
    *dead_letters.routes,
    *exports.routes,
    *usage.routes,
    *metrics.routes,
    *routes,
]
