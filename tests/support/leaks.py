"""Looks for a canary wherever it could have been left."""

from contextlib import suppress

import zstandard

from tests.support.waiting import logged

_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"


def everything_in(home):
    """Every file's bytes, and whatever is compressed inside them."""
    # The reserve is random filler, which now and then spells a short canary.
    paths = (path for path in home.data_folder.rglob("*") if path.suffix != ".reserve")
    files = [path.read_bytes() for path in paths if path.is_file()]
    inflated = []
    for frame in [frame for data in files for frame in data.split(_ZSTD_MAGIC)[1:]]:
        with suppress(zstandard.ZstdError):
            stream = zstandard.ZstdDecompressor().decompressobj()
            inflated.append(stream.decompress(_ZSTD_MAGIC + frame))
    return b"\n".join([*files, *inflated])


async def assert_nowhere(core, canary, count=1):
    """In any letter case, as the search index keeps words in lower case. Returns the entries."""
    entries = await logged(core, count)
    assert canary.lower() not in repr(entries).lower()
    assert canary.lower().encode() not in everything_in(core.home).lower()
    return entries
