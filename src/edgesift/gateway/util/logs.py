"""The gateway's log, and problems that last for a while."""

import logging
from dataclasses import dataclass

log = logging.getLogger("edgesift.gateway")


@dataclass(kw_only=True)
class ProblemState:
    problem: str | None = None

    def report(self, who: str, problem: str | None) -> None:
        """Record a problem or its end. Only a change is logged, so a dead link does not fill the log."""
        if problem != self.problem:
            log.log(logging.WARNING if problem else logging.INFO, "%s: %s", who, problem or "working again")
            self.problem = problem
