"""The client side: HTTP calls, uploads and downloads."""
