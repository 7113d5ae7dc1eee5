"""Writing to the log: the writer, the recorder behind the bus, the spool and recovery."""
