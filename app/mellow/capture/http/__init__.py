"""How Mellow sends HTTP: one policy for proxies and certificates, and the sender that records."""
