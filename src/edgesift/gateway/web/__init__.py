"""The gateway's HTTP side: connections, tokens, routes, metrics and the status page."""
