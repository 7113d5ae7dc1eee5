"""Model servers: those named in the settings, and those that Mellow finds by itself."""
