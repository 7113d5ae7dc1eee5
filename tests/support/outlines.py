"""Describes a trace's tree in a few words, for tests that compare whole trees."""


def outline(trace):
    """A word for each step below the root: `>` for each level, then its tool or `model`."""
    words = []
    for step in trace.steps[1:]:
        record = step.record
        word = ">" * (step.depth - 1) + (record.tool if record.kind == "tool" else record.kind)
        if record.agent and record.kind == "model":
            word += f"@{record.agent}"
        if record.outcome == "failed":
            word += "!"
        words.append(word)
    return " ".join(words)


def model_calls(trace):
    return [step.record for step in trace.steps if step.record.kind == "model"]
