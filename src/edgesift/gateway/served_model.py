"""The classifier in service, with every active subscription's rule compiled for it."""

import asyncio
from collections.abc import Iterable, Mapping

from edgesift.gateway.api.errors import GatewayError
from edgesift.gateway.pipeline.matching import Matcher
from edgesift.gateway.pipeline.rules import CompiledRule, RuleCompiler
from edgesift.gateway.pipeline.types import Subscription
from edgesift.runtime import Classifier


class ServedModel:
    def __init__(self, classifier: Classifier) -> None:
        self.compiler = RuleCompiler(classifier)
        self.lock = asyncio.Lock()
        """Held to change the model or a subscription, so that each is checked against the other."""
        self.serve([], {})

    def serve(self, subscriptions: Iterable[Subscription], rules: Mapping[str, CompiledRule]) -> None:
        """Match frames from now on for those subscriptions that have a rule under their name."""
        self.rules, self.active = rules, [each for each in subscriptions if each.name in rules]
        self.matcher = Matcher(self.compiler.classifier, [(each, rules[each.name]) for each in self.active])

    async def replace(self, classifier: Classifier) -> None:
        """Frames in flight finish under the old model, which stays if the new one cannot serve every rule."""
        compiler = await asyncio.to_thread(RuleCompiler, classifier)
        async with self.lock:
            rules = await asyncio.to_thread(compile_rules, compiler, self.active)
            self.compiler = compiler
            self.serve(self.active, rules)


def compile_rules(compiler: RuleCompiler, subscriptions: Iterable[Subscription]) -> dict[str, CompiledRule]:
    rules = {}
    for each in subscriptions:
        try:
            rules[each.name] = compiler.compile(each.rule)
        except GatewayError as error:
            raise GatewayError(f"the subscription {each.name!r} cannot be served: {error}", 409) from None
    return rules
