"""PingMate without its screen: edit a recorded request and send it again."""
