"""Making, changing, deleting and describing subscriptions."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import replace

from edgesift.errors import EdgesiftError
from edgesift.gateway.api.destinations import SubscriptionSpec
from edgesift.gateway.api.errors import GatewayError
from edgesift.gateway.api.limits import MAX_SUBSCRIPTIONS
from edgesift.gateway.api.schemas import UNAVAILABLE, Principal, SubscriptionStatus, check_name
from edgesift.gateway.pipeline.context import Context
from edgesift.gateway.pipeline.rules import CompiledRule
from edgesift.gateway.pipeline.states import State, States
from edgesift.gateway.pipeline.types import Subscription
from edgesift.gateway.served_models import ServedModels
from edgesift.gateway.stats import Stats
from edgesift.gateway.store.group_commit import Committer
from edgesift.gateway.store.outbox import Backlog, Outbox
from edgesift.gateway.store.tables import SubscriptionTable

RETIRED = "it has left the config file, so it gets no new frames: collect those that wait, or delete it"


class Subscriptions:
    def __init__(
        self,
        models: ServedModels,
        table: SubscriptionTable,
        outbox: Outbox,
        committer: Committer,
        stats: Stats,
    ) -> None:
        self.on_change: Callable[[], None] = lambda: None
        self._models, self._table, self._outbox = models, table, outbox
        self._committer, self._stats = committer, stats
        self.states, self.context = States(), Context(self._count_overflow)
        self._all: dict[str, Subscription] = {}
        """With the retired ones, for which the model has no rule."""
        self._frame_events: dict[int, asyncio.Event] = defaultdict(asyncio.Event)

    async def start(self, declared: Mapping[str, SubscriptionSpec]) -> None:
        """Take up the stored subscriptions and those of the config file. A refusal changes nothing."""
        self._all = {stored.name: stored for stored in await self._committer.run(self._table.load)}
        wanted = {name: stored for name, stored in self._all.items() if not stored.declared}
        for name, spec in declared.items():
            if problem := self._stats.unknown_source(spec):
                raise EdgesiftError(f"the subscription {name!r} cannot be served: {problem}")
            wanted[name] = replace(self._from_spec(name, spec, spec.owner), declared=True)
        try:
            rules = self._models.compile_all(wanted.values())
        except GatewayError as error:
            raise EdgesiftError(
                f"{error}. Change or delete it in the config file or under the old model, "
                "or choose another --state"
            ) from None
        backlogs = await self._committer.run(self._outbox.backlogs)
        for name, old in list(self._all.items()):
            if name not in wanted and backlogs.get(old.key, Backlog()).frames:
                self._stats.subscriptions[old.key].report(f"subscription {name}", RETIRED)
            elif name not in wanted:
                await self._committer.run(self._table.delete, self._all.pop(name))
        self.states.restore(await self._committer.run(self._outbox.states.load))
        for name, new in wanted.items():
            if new != self._all.get(name):
                await self._store(new)
        self._publish(rules)

    async def put(self, name: str, spec: SubscriptionSpec, caller: Principal, may_replace: bool) -> bool:
        """Whether the subscription is new. One that changes keeps its backlog."""
        is_admin = caller.role == "admin"
        if not is_admin and (spec.deliver or spec.owner not in (None, caller.name)):
            raise GatewayError('only the admin may set "deliver" or "owner"', 403)
        async with self._models.lock:
            old = self._all.get(check_name(name))
            if old and not is_admin and old.owner != caller.name:
                raise GatewayError(f"the name {name!r} belongs to someone else: choose another", 403)
            owner = (spec.owner or (old.owner if old else None)) if is_admin else caller.name
            new = self._from_spec(name, spec, owner)
            if old and replace(new, declared=old.declared) == old:
                return False
            if old:
                self._check_may_change(old, caller)
                if not may_replace:
                    rule = old.rule.model_dump_json(exclude_defaults=True)
                    raise GatewayError(
                        f"the subscription {name!r} exists and asks for something else, {rule}", 409
                    )
            elif len(self._all) >= MAX_SUBSCRIPTIONS:
                raise GatewayError(
                    f"the gateway has its limit of {MAX_SUBSCRIPTIONS} subscriptions: delete one"
                )
            if problem := self._stats.unknown_source(new.rule):
                raise GatewayError(problem)
            self._models.compiler(new.rule.model).check_budget(new.rule)
            compiled = await asyncio.to_thread(self._models.compile, new.rule)
            stored = await self._store(new)
            self._stats.subscriptions[stored.key].problem = None
            self._publish({**self._models.rules, name: compiled})
            return old is None

    async def delete(self, name: str, caller: Principal) -> None:
        async with self._models.lock:
            gone = self.find(name, caller)
            self._check_may_change(gone, caller)
            await self._committer.run(self._table.delete, gone, is_short=False)
            await self._committer.run(self._outbox.shares.review)
            del self._all[name]
            self._outbox.transfers.emptied(gone.key)
            self._stats.subscriptions.pop(gone.key, None)
            self.states.forget(gone.key)
            self._publish({other: rule for other, rule in self._models.rules.items() if other != name})
            self.wake(gone.key)
        self._committer.shrink_soon()

    def store_again(self) -> None:
        """For the committer, after damage that may have taken their rows."""
        for subscription in list(self._all.values()):
            self._table.put(subscription)

    def find(self, name: str, caller: Principal) -> Subscription:
        found = self._all.get(check_name(name))
        if not (found and _may_see(found, caller)):
            whose = "" if caller.role == "admin" else " of yours"
            raise GatewayError(f"there is no subscription {name!r}{whose}", 404)
        return found

    async def describe(self, name: str, caller: Principal) -> SubscriptionStatus:
        backlogs = await self._committer.run(self._outbox.backlogs)
        return self._status(self.find(name, caller), backlogs)

    async def describe_all(self, caller: Principal) -> list[SubscriptionStatus]:
        backlogs = await self._committer.run(self._outbox.backlogs)
        return [
            self._status(each, backlogs) for _, each in sorted(self._all.items()) if _may_see(each, caller)
        ]

    def names(self) -> dict[int, str]:
        return {each.key: name for name, each in self._all.items()}

    def states_of(self, subscription: Subscription) -> dict[str, State]:
        """By source, with the cameras that have yet to show one."""
        cameras = (each.name for each in self._stats.sources if each.kind == "camera")
        unseen = {name: State(None, False) for name in cameras if subscription.rule.watches(name)}
        return unseen | self.states.of(subscription.key, time.monotonic())

    def frame_event(self, subscription: Subscription) -> asyncio.Event:
        """Set by its next frame, or by its end."""
        return self._frame_events[subscription.key]

    def wake(self, key: int | None = None) -> None:
        for each in list(self._frame_events) if key is None else [key]:
            if event := self._frame_events.pop(each, None):
                event.set()

    async def _store(self, new: Subscription) -> Subscription:
        old = self._all.get(new.name)
        stored = self._all[new.name] = await self._committer.run(self._table.put, new, is_short=False)
        # A new question, or a new far end, starts from no state.
        if old and old.rule.state and (old.rule, old.deliver) != (new.rule, new.deliver):
            await self._committer.run(self._outbox.states.forget, old.key)
            self.states.forget(old.key)
        return stored

    def _count_overflow(self, subscription: Subscription) -> None:
        self._stats.subscriptions[subscription.key].skipped["context"] += 1

    def _from_spec(self, name: str, spec: SubscriptionSpec, owner: str | None) -> Subscription:
        key = self._all[name].key if name in self._all else 0
        return Subscription(key, name, spec.as_rule(), spec.deliver, owner)

    def _check_may_change(self, old: Subscription, caller: Principal) -> None:
        if old.declared and old.name in self._models.rules:
            raise GatewayError(
                f"the subscription {old.name!r} is set in the config file: change it there", 403
            )
        if old.deliver and caller.role != "admin":
            raise GatewayError('only the admin may change a subscription that has "deliver"', 403)

    def _publish(self, rules: Mapping[str, CompiledRule]) -> None:
        self._models.serve(self._all.values(), rules)
        self.on_change()

    def _status(self, subscription: Subscription, backlogs: dict[int, Backlog]) -> SubscriptionStatus:
        rule, stats = self._models.rules.get(subscription.name), self._stats.subscriptions[subscription.key]
        backlog = backlogs.get(subscription.key, Backlog())
        asked, states = subscription.rule, None
        if asked.state:
            states = {
                source: state.value if state.value and state.is_available else UNAVAILABLE
                for source, state in sorted(self.states_of(subscription).items())
            }
        return SubscriptionStatus(
            name=subscription.name,
            exit=rule.exit if rule else None,
            promise=rule.promise if rule else None,
            unwanted_forwarded=rule.unwanted_forwarded if rule else None,
            owner=subscription.owner,
            deliver=subscription.deliver.shown() if subscription.deliver else None,
            backlog=backlog.frames,
            backlog_bytes=backlog.size,
            set_aside=backlog.set_aside,
            forwarded=stats.forwarded,
            skipped=stats.skipped,
            context_waiting=self.context.counts[subscription.key] if asked.context_seconds else None,
            states=states,
            problem="; ".join(
                filter(None, (stats.problem, *backlog.problems, self._stats.unknown_source(asked)))
            )
            or None,
            **subscription.rule.model_dump(),
        )


def _may_see(subscription: Subscription, caller: Principal) -> bool:
    return caller.role == "admin" or subscription.owner == caller.name
