"""Records, settings, paths, text, JSON and TOML: what every other package builds on."""
