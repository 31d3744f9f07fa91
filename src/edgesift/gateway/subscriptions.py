"""The subscriptions and the model, which change together so that every subscription can always be served."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import replace

from edgesift.errors import EdgesiftError
from edgesift.gateway.api.errors import GatewayError
from edgesift.gateway.api.limits import MAX_SUBSCRIPTIONS
from edgesift.gateway.api.schemas import Holder, SubscriptionStatus, check_name
from edgesift.gateway.pipeline.matching import Router
from edgesift.gateway.pipeline.rules import Plan, Planner
from edgesift.gateway.pipeline.types import Subscription
from edgesift.gateway.settings import Terms
from edgesift.gateway.stats import Activity
from edgesift.gateway.store.group_commit import Committer
from edgesift.gateway.store.outbox import Backlog, Outbox
from edgesift.gateway.store.subscriptions import Registry
from edgesift.runtime import Classifier

RETIRED = "it has left the config file, so it gets no new frames: collect those that wait, or delete it"


class Subscriptions:
    def __init__(
        self,
        classifier: Classifier,
        registry: Registry,
        outbox: Outbox,
        committer: Committer,
        activity: Activity,
    ) -> None:
        self.planner = Planner(classifier)
        self.router = Router(classifier, [])
        self.on_change: Callable[[], None] = lambda: None
        self._registry, self._committer, self._activity = registry, committer, activity
        self._outbox = outbox
        self._all: dict[str, Subscription] = {}
        self._plans: dict[str, Plan] = {}
        """A retired subscription has none."""
        self._changing = asyncio.Lock()
        self._news: dict[int, asyncio.Event] = defaultdict(asyncio.Event)

    @property
    def active(self) -> list[Subscription]:
        return [self._all[name] for name in self._plans]

    @property
    def any_is_active(self) -> bool:
        return bool(self._plans)

    async def start(self, declared: Mapping[str, Terms]) -> None:
        """Take up the stored subscriptions and those of the config file. A refusal changes nothing."""
        self._all = {
            stored.name: stored for stored in await self._committer.run(self._registry.subscriptions)
        }
        wanted = {name: stored for name, stored in self._all.items() if not stored.declared}
        for name, terms in declared.items():
            wanted[name] = replace(self._changed(name, terms, terms.owner), declared=True)
        try:
            self._plans = _plans_for(list(wanted.values()), self.planner)
        except GatewayError as error:
            raise EdgesiftError(
                f"{error}. Change or delete it in the config file or under the old model, "
                "or choose another --state"
            ) from None
        backlogs = await self._committer.run(self._outbox.backlogs)
        for name, old in list(self._all.items()):
            if name not in wanted and backlogs.get(old.key, Backlog()).frames:
                self._activity.subscriptions[old.key].report(f"subscription {name}", RETIRED)
            elif name not in wanted:
                await self._committer.run(self._registry.delete, self._all.pop(name))
        for name, new in wanted.items():
            if new != self._all.get(name):
                self._all[name] = await self._committer.run(self._registry.put, new)
        self._publish()

    async def put(self, name: str, terms: Terms, caller: Holder, may_replace: bool) -> bool:
        """Whether the subscription is new. One that changes keeps its backlog."""
        is_admin = caller.role == "admin"
        if not is_admin and (terms.deliver or terms.owner not in (None, caller.name)):
            raise GatewayError('only the admin may set "deliver" or "owner"', 403)
        async with self._changing:
            old = self._all.get(check_name(name))
            if old and not is_admin and old.owner != caller.name:
                raise GatewayError(f"the name {name!r} belongs to someone else: choose another", 403)
            owner = (terms.owner or (old.owner if old else None)) if is_admin else caller.name
            new = self._changed(name, terms, owner)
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
            self.planner.check_budget(new.rule)
            plan = await asyncio.to_thread(self.planner.plan, new.rule)
            stored = self._all[name] = await self._committer.run(self._registry.put, new, is_short=False)
            self._plans[name] = plan
            self._activity.subscriptions[stored.key].problem = None
            self._publish()
            return old is None

    async def delete(self, name: str, caller: Holder) -> None:
        async with self._changing:
            gone = self.find(name, caller)
            self._check_may_change(gone, caller)
            await self._committer.run(self._registry.delete, gone, is_short=False)
            await self._committer.run(self._outbox.shares.review)
            del self._all[name]
            self._outbox.transfers.emptied(gone.key)
            self._plans.pop(name, None)
            self._activity.subscriptions.pop(gone.key, None)
            self._publish()
            self.wake(gone.key)
        self._committer.shrink_soon()

    def store_again(self) -> None:
        """For the committer, after damage that may have taken their rows."""
        for subscription in list(self._all.values()):
            self._registry.put(subscription)

    async def replace_model(self, classifier: Classifier) -> None:
        """Frames in flight finish under the old model."""
        planner = await asyncio.to_thread(Planner, classifier)
        async with self._changing:
            self._plans = await asyncio.to_thread(_plans_for, self.active, planner)
            self.planner = planner
            self._publish()

    def find(self, name: str, caller: Holder) -> Subscription:
        found = self._all.get(check_name(name))
        if not (found and _may_see(found, caller)):
            whose = "" if caller.role == "admin" else " of yours"
            raise GatewayError(f"there is no subscription {name!r}{whose}", 404)
        return found

    async def describe(self, name: str, caller: Holder) -> SubscriptionStatus:
        backlogs = await self._committer.run(self._outbox.backlogs)
        return self._status(self.find(name, caller), backlogs)

    async def describe_all(self, caller: Holder) -> list[SubscriptionStatus]:
        backlogs = await self._committer.run(self._outbox.backlogs)
        return [
            self._status(each, backlogs) for _, each in sorted(self._all.items()) if _may_see(each, caller)
        ]

    def news(self, subscription: Subscription) -> asyncio.Event:
        """Set by its next frame, or by its end."""
        return self._news[subscription.key]

    def wake(self, key: int | None = None) -> None:
        for each in list(self._news) if key is None else [key]:
            if news := self._news.pop(each, None):
                news.set()

    def _changed(self, name: str, terms: Terms, owner: str | None) -> Subscription:
        key = self._all[name].key if name in self._all else 0
        return Subscription(key, name, terms.as_rule(), terms.deliver, owner)

    def _check_may_change(self, old: Subscription, caller: Holder) -> None:
        if old.declared and old.name in self._plans:
            raise GatewayError(
                f"the subscription {old.name!r} is set in the config file: change it there", 403
            )
        if old.deliver and caller.role != "admin":
            raise GatewayError('only the admin may change a subscription that has "deliver"', 403)

    def _publish(self) -> None:
        plans = [(self._all[name], plan) for name, plan in self._plans.items()]
        self.router = Router(self.planner.classifier, plans)
        self.on_change()

    def _status(self, subscription: Subscription, backlogs: dict[int, Backlog]) -> SubscriptionStatus:
        plan, activity = self._plans.get(subscription.name), self._activity.subscriptions[subscription.key]
        backlog = backlogs.get(subscription.key, Backlog())
        return SubscriptionStatus(
            name=subscription.name,
            exit=plan.exit if plan else None,
            promise=plan.promise if plan else None,
            unwanted_forwarded=plan.unwanted_forwarded if plan else None,
            owner=subscription.owner,
            deliver=subscription.deliver.shown() if subscription.deliver else None,
            backlog=backlog.frames,
            backlog_bytes=backlog.size,
            set_aside=backlog.set_aside,
            forwarded=activity.forwarded,
            skipped=activity.skipped,
            problem="; ".join(filter(None, (activity.problem, *backlog.problems))) or None,
            **subscription.rule.model_dump(),
        )


def _may_see(subscription: Subscription, caller: Holder) -> bool:
    return caller.role == "admin" or subscription.owner == caller.name


def _plans_for(subscriptions: list[Subscription], planner: Planner) -> dict[str, Plan]:
    plans = {}
    for subscription in subscriptions:
        try:
            plans[subscription.name] = planner.plan(subscription.rule)
        except GatewayError as error:
            raise GatewayError(
                f"the subscription {subscription.name!r} cannot be served: {error}", 409
            ) from None
    return plans
