"""A verifier written from docs/reference/evidence.md alone, with only the standard library."""

import base64
import hashlib
import json
from datetime import UTC, datetime, timedelta

FIELDS = (
    "seq id started_at recorded_at kind source locality outcome status duration_ms first_token_ms "
    "method host provider model finish_reason input_tokens output_tokens cached_tokens "
    "cache_write_tokens reasoning_tokens agent tool ruling trace_id parent_id replay_of"
)


def first_bad_seq(path):
    """None if the export verifies."""
    with path.open(encoding="utf-8") as file:
        manifest, *lines = map(json.loads, file)
    assert manifest["format_version"] in (1, 2)
    seq, link = manifest["chain"]["first_seq"], bytes.fromhex(manifest["chain"]["previous_hash"])
    for line in with_bodies(lines):
        is_record = line["type"] == "record"
        given = line["chain"].get("leaf") if is_record else line["leaf"]
        link = sha256(link + (bytes.fromhex(given) if given else leaf_of(line)))
        if line["seq"] != seq or (is_record and line["chain"]["hash"] != link.hex()):
            return seq
        has_content = is_record and manifest["content"] and not line["chain"].get("remasked")
        if has_content and digest_of(line) != line["chain"]["digest"]:
            return seq
        parts = [line.get("label"), line.get("gist")]
        if has_content and not all(part in line["summary"] for part in parts if part):
            return seq
        seq += 1
    end = manifest["chain"]["last_seq"], manifest["chain"]["last_hash"]
    return None if (seq - 1, link.hex()) == end else seq


def with_bodies(lines):
    """The records and leaves, each request with its `body` put together again."""
    pieces, lists = {}, {}
    for line in lines:
        if line["type"] == "piece":
            pieces[line["id"]] = bytes_of(line, "text")
        elif line["type"] != "reset":
            request = line.get("request") or {}
            if "pieces" in request:
                parts = [p for item in request["pieces"] for p in unfolded(item, pieces, lists)]
                lists[line["seq"]] = parts
                body = {"body": base64.b64encode(b"".join(parts)).decode(), "encoding": "base64"}
                line = line | {"request": request | body}
            yield line


def unfolded(item, pieces, lists):
    if isinstance(item, str):
        return [pieces.get(item, b"")]
    if "seq" in item:
        return lists.get(item["seq"], [])[item["from"] : item["to"]]
    data = pieces.get(item["piece"], b"")
    for offset, text in reversed(item["insert"]):
        data = data[:offset] + text.encode() + data[offset:]
    return [data]


def bytes_of(given, key):
    return base64.b64decode(given[key]) if "encoding" in given else given[key].encode()


def leaf_of(line):
    if line["inferred"]:
        trace_id = line["trace_id"] if line["inferred"] == "parent" else None
        line = line | {"trace_id": trace_id, "parent_id": line["observed_parent_id"]}
    mark = ["inferred"] if line["inferred"] == "record" else []
    if line.get("labels") is not None:
        mark.append(line["labels"])
    values = [whole(name, line[name]) for name in FIELDS.split()]
    address = None if line["url"] is None else line["url"].split("?")[0]
    return sha256(compact([*values, address, line["withheld"], line["chain"]["digest"], *mark]))


def digest_of(line):
    url = line["url"] or ""
    content = [
        line["summary"],
        url[url.index("?") :] if "?" in url else "",
        line["error"],
        side(line["request"]),
        side(line["response"]),
        [[mask["token"], mask["place"], mask["variable"]] for mask in line["masks"]],
        line["event_times_ms"],
        line["phase_ends_us"],
    ]
    if line.get("question") is not None:
        content.append(line["question"])
    return sha256(bytes.fromhex(line["chain"]["salt"]) + compact(content)).hex()


def side(given):
    if given is None:
        return None
    return [given["headers"], sha256(bytes_of(given, "body")).hex(), given.get("gap")]


def whole(name, value):
    if name.endswith("_at"):
        since = datetime.fromisoformat(value) - datetime(1970, 1, 1, tzinfo=UTC)
        return since // timedelta(microseconds=1)
    return round(value * 1000) if name.endswith("_ms") and value is not None else value


def compact(value):
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode()


def sha256(data):
    return hashlib.sha256(data).digest()
