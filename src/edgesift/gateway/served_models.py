"""The classifiers in service, with every active subscription's rule compiled for its own."""

import asyncio
from collections.abc import Iterable, Mapping

from edgesift.gateway.api.errors import GatewayError
from edgesift.gateway.api.schemas import DEFAULT_MODEL, Rule, quoted
from edgesift.gateway.pipeline.classify import Plan
from edgesift.gateway.pipeline.inputs import Region
from edgesift.gateway.pipeline.matching import Matcher
from edgesift.gateway.pipeline.rules import CompiledRule, RuleCompiler
from edgesift.gateway.pipeline.types import Subscription
from edgesift.runtime import Classifier


class ServedModels:
    def __init__(self, classifiers: Mapping[str, Classifier], regions: Mapping[str, Region | None]) -> None:
        self.compilers = {name: RuleCompiler(each, name) for name, each in classifiers.items()}
        self.lock = asyncio.Lock()
        """Held to change a model or a subscription, so that each is checked against the other."""
        self._regions = {source: region for source, region in regions.items() if region}
        self.serve([], {})

    def serve(self, subscriptions: Iterable[Subscription], rules: Mapping[str, CompiledRule]) -> None:
        """Match frames from now on for those subscriptions that have a rule under their name."""
        self.rules, self.active = rules, [each for each in subscriptions if each.name in rules]
        self._named = {*self._regions, *(name for each in self.active for name in each.rule.sources or ())}
        self._plans: dict[tuple[str, str], Plan] = {}

    def plan(self, source: str, via: str) -> Plan:
        """For a frame of `source`. Under an MQTT wildcard that is its topic, and `via` the source's name."""
        # Senders can name sources without end, and all that nobody names share a plan.
        names = source if source in self._named else "", via if via in self._named else ""
        if names not in self._plans:
            self._plans[names] = self._new_plan(*names)
        return self._plans[names]

    def compiler(self, name: str | None) -> RuleCompiler:
        if name is None and len(self.compilers) == 1:
            (name,) = self.compilers
        if found := self.compilers.get(name or DEFAULT_MODEL):
            return found
        problem = f"there is no model {name[:80]!r}" if name else 'name its "model"'
        raise GatewayError(f"{problem}; the gateway has {quoted(self.compilers)}")

    def compile(self, rule: Rule) -> CompiledRule:
        return self.compiler(rule.model).compile(rule)

    def compile_all(
        self, subscriptions: Iterable[Subscription], compiler: RuleCompiler | None = None
    ) -> dict[str, CompiledRule]:
        rules = {}
        for each in subscriptions:
            try:
                rules[each.name] = (compiler or self).compile(each.rule)
            except GatewayError as error:
                raise GatewayError(f"the subscription {each.name!r} cannot be served: {error}", 409) from None
        return rules

    async def replace(self, name: str, classifier: Classifier) -> None:
        """Frames in flight finish under the old model, which stays if the new one cannot serve every rule."""
        compiler = await asyncio.to_thread(RuleCompiler, classifier, name)
        async with self.lock:
            rules = await asyncio.to_thread(self.compile_all, self._users_of(name), compiler)
            self.compilers[name] = compiler
            self.serve(self.active, {**self.rules, **rules})

    def _users_of(self, model: str) -> list[Subscription]:
        return [each for each in self.active if self.compiler(each.rule.model).name == model]

    def _new_plan(self, source: str, via: str) -> Plan:
        """Only the models that are asked of this source, or else the first, for the sender's reply."""
        asked = {}
        for name, compiler in self.compilers.items():
            if users := [each for each in self._users_of(name) if each.rule.watches(source, via)]:
                asked[compiler] = [(each, self.rules[each.name]) for each in users]
        asked = asked or {next(iter(self.compilers.values())): []}
        return Plan(
            [Matcher(compiler.classifier, rules) for compiler, rules in asked.items()],
            self._regions.get(source) or self._regions.get(via),
            sum(compiler.exit_us[-1] for compiler in asked),
        )
