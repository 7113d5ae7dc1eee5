"""Takes secrets out of traffic before anything is stored or shown."""
