"""Pushing frames to subscribers. A protocol is a class of settings and a module with its transport."""

from edgesift.gateway.api.destinations import Destination, MqttDestination, WebhookDestination
from edgesift.gateway.deliveries.base import Transport


def make_transport(destination: Destination, states_of: str | None = None) -> Transport:
    """It connects when it is first used. `states_of` names its subscription, if that is to a state."""
    match destination:
        case WebhookDestination():
            from edgesift.gateway.deliveries.webhook import WebhookTransport

            return WebhookTransport(destination)
        case MqttDestination() if states_of:
            from edgesift.gateway.deliveries.mqtt_states import MqttStateTransport

            return MqttStateTransport(destination, states_of)
        case MqttDestination():
            from edgesift.gateway.deliveries.mqtt import MqttTransport

            return MqttTransport(destination)
