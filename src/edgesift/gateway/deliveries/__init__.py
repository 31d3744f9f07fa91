"""Pushing frames to subscribers. A protocol is a class of settings and a module with its courier."""

from edgesift.gateway.api.destinations import Destination, MqttDestination, WebhookDestination
from edgesift.gateway.sources.base import Courier


def make_courier(destination: Destination) -> Courier:
    """Nothing is connected before the first frame."""
    match destination:
        case WebhookDestination():
            from edgesift.gateway.deliveries.webhook import WebhookCourier

            return WebhookCourier(destination)
        case MqttDestination():
            from edgesift.gateway.deliveries.mqtt import MqttCourier

            return MqttCourier(destination)


__all__ = ["Destination", "MqttDestination", "WebhookDestination", "make_courier"]
