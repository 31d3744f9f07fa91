"""Pushing frames to subscribers. A protocol is a class of settings and a module with its transport."""

from edgesift.gateway.api.destinations import Destination, MqttDestination, WebhookDestination
from edgesift.gateway.deliveries.base import Transport


def make_transport(destination: Destination) -> Transport:
    """Nothing is connected before the first frame."""
    match destination:
        case WebhookDestination():
            from edgesift.gateway.deliveries.webhook import WebhookTransport

            return WebhookTransport(destination)
        case MqttDestination():
            from edgesift.gateway.deliveries.mqtt import MqttTransport

            return MqttTransport(destination)
