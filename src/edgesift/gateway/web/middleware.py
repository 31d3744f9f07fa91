"""aiohttp middleware: bearer tokens and their roles, and errors as JSON with one line of cause."""

from collections.abc import Collection, Mapping

from aiohttp import hdrs, web
from aiohttp.typedefs import Handler, Middleware

from edgesift.gateway.api.errors import GatewayError, UnavailableError
from edgesift.gateway.api.schemas import Principal, Role
from edgesift.gateway.stats import Stats
from edgesift.gateway.tokens import Tokens
from edgesift.gateway.util.logs import log

CALLER = web.RequestKey("caller", Principal)


def authenticate(request: web.Request, tokens: Tokens) -> Principal:
    scheme, _, token = request.headers.get(hdrs.AUTHORIZATION, "").partition(" ")
    if scheme.lower() == "bearer" and (principal := tokens.principal_of(token.strip())):
        return principal
    raise GatewayError(
        "the token is missing, wrong or revoked: send 'Authorization: Bearer' and a token", 401
    )


def guard(tokens: Tokens, stats: Stats, roles: Mapping[Handler, Collection[Role] | None]) -> Middleware:
    """A handler whose roles are None is public. A path with no handler needs a token too, of any role.

    It is one middleware, since a frame's request resumes through each layer several times.
    """

    def refusal(status: int, message: str, headers: dict[str, str] | None = None) -> web.Response:
        stats.refusals[status] += 1
        error = " ".join(message[:1000].splitlines())
        return web.json_response({"error": error}, status=status, headers=headers)

    @web.middleware
    async def middleware(request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            if (allowed := roles.get(request.match_info.handler, ())) is not None:
                caller = request[CALLER] = authenticate(request, tokens)
                if allowed and caller.role not in allowed:
                    return refusal(403, f"this needs the token of {' or '.join(allowed)}, not {caller.role}")
            return await handler(request)
        except web.HTTPMethodNotAllowed as error:
            methods = ", ".join(sorted(error.allowed_methods))
            return refusal(405, f"this route takes {methods}, not {error.method}", {"Allow": methods})
        except web.HTTPNotFound:
            return refusal(404, f"there is no route {request.rel_url.raw_path[:80]!r}")
        except UnavailableError as error:
            return refusal(error.status, str(error), {"Retry-After": str(error.retry_after)})
        except GatewayError as error:
            challenge = {"WWW-Authenticate": "Bearer"} if error.status == 401 else None
            return refusal(error.status, str(error), challenge)
        except Exception:
            log.exception("a request failed")
            return refusal(500, "the gateway failed; its log has the details")

    return middleware
