"""Sends drafts with a scripted user at the keyboard."""

from mellow.base.errors import UsageError
from mellow.replay.pingmate.replay import Replayer


class ScriptedUser:
    """With no `secret`, or without `agrees`, it behaves as when there is no terminal."""

    def __init__(self, secret=None, agrees=False):
        self.questions = []
        self._secret, self._agrees = secret, agrees

    async def secret(self, question):
        self.questions.append(question)
        if self._secret is None:
            raise UsageError(question)
        return self._secret

    async def confirm(self, question):
        self.questions.append(question)
        if not self._agrees:
            raise UsageError(question)


async def send_draft(core, draft, user=None, environment=None):
    replayer = Replayer(core.sender, user or ScriptedUser(), core.log.find)
    entry = await replayer.send(await replayer.prepare(draft, environment))
    await core.recorder.settled(entry.record)
    return entry
