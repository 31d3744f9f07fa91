"""RTSP and MJPEG cameras."""
