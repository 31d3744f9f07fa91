"""Cameras: video over RTSP, and MJPEG streams or still pictures over HTTP."""
