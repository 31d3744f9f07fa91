"""From a request to its route, if its token may go there. Every error is JSON with one line of cause."""

import re
from collections.abc import Awaitable, Callable, Collection, Sequence
from typing import NamedTuple
from urllib.parse import unquote

from aiohttp import hdrs, web

from edgesift.errors import ImageError
from edgesift.gateway.api.errors import GatewayError, UnavailableError
from edgesift.gateway.api.schemas import Holder, Role
from edgesift.gateway.service import Gateway
from edgesift.gateway.util.logs import log


class Route(NamedTuple):
    method: str
    path: str
    """A regular expression, whose groups follow the request and the caller as the handler's arguments."""
    roles: Collection[Role]
    """If empty, it needs no token and gets no caller."""
    handler: Callable[..., Awaitable[web.StreamResponse]]


def caller_of(request: web.BaseRequest, gateway: Gateway) -> Holder:
    scheme, _, token = request.headers.get(hdrs.AUTHORIZATION, "").partition(" ")
    if scheme.lower() == "bearer" and (holder := gateway.tokens.holder_of(token.strip())):
        return holder
    raise GatewayError(
        "the token is missing, wrong or revoked: send 'Authorization: Bearer' and a token", 401
    )


class Dispatcher:
    def __init__(self, routes: Sequence[Route], gateway: Gateway) -> None:
        self._routes = [(re.compile(route.path).fullmatch, route) for route in routes]
        self._gateway = gateway

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        method, path = "GET" if request.method == "HEAD" else request.method, request.rel_url.raw_path
        try:
            for matches, route in self._routes:
                if route.method == method and (found := matches(path)):
                    if not route.roles:
                        return await route.handler(request)
                    caller = caller_of(request, self._gateway)
                    if caller.role not in route.roles:
                        raise GatewayError(
                            f"this needs the token of {' or '.join(route.roles)}, not {caller.role}", 403
                        )
                    return await route.handler(request, caller, *map(unquote, found.groups()))
            caller_of(request, self._gateway)
            if allowed := ", ".join(route.method for matches, route in self._routes if matches(path)):
                return self._refusal(405, f"this route takes {allowed}, not {method}", {"Allow": allowed})
            return self._refusal(404, f"there is no route {path[:80]!r}")
        except UnavailableError as error:
            return self._refusal(error.status, str(error), {"Retry-After": str(error.retry_after)})
        except GatewayError as error:
            challenge = {"WWW-Authenticate": "Bearer"} if error.status == 401 else None
            return self._refusal(error.status, str(error), challenge)
        except ImageError as error:
            return self._refusal(400, str(error))
        except Exception:
            log.exception("a request failed")
            return self._refusal(500, "the gateway failed; its log has the details")

    def _refusal(self, status: int, message: str, headers: dict[str, str] | None = None) -> web.Response:
        self._gateway.activity.refusals[status] += 1
        return web.json_response(
            {"error": " ".join(message[:1000].splitlines())}, status=status, headers=headers
        )
