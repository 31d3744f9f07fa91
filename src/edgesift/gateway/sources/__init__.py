"""Fetching frames from brokers, cameras and files. A protocol is a class of settings and a module."""

from pathlib import Path
from typing import TYPE_CHECKING

from edgesift.gateway.sources.settings import (
    CameraSettings,
    FolderSettings,
    MqttSettings,
    SourceSettings,
    VideoSettings,
)

if TYPE_CHECKING:
    from edgesift.gateway.sources.ingest import Source


def make_source(settings: SourceSettings, state: Path) -> "Source":
    """Raises EdgesiftError if this installation cannot run such a source."""
    match settings:
        case MqttSettings():
            from edgesift.gateway.sources.mqtt import MqttSource

            return MqttSource(settings, state)
        case CameraSettings():
            from edgesift.gateway.sources.camera.source import CameraSource

            return CameraSource(settings)
        case VideoSettings():
            from edgesift.gateway.sources.video_file import VideoSource

            return VideoSource(settings)
        case FolderSettings():
            from edgesift.gateway.sources.folder.watcher import FolderSource

            return FolderSource(settings, state)
