"""The table of export formats. The command line reads it as it starts, so it imports no writer."""

from typing import NamedTuple


class ExportFormat(NamedTuple):
    """A kind of file that records can be exported to."""

    title: str
    purpose: str
    writer: str
    """`module:function`. It is given the file, the manifest and the records."""
    start: str
    """A pattern for how such a file begins. An export may overwrite a file that matches."""
    has_chain: bool = False
    """Whether it can be verified. Its writer then also gets the hashes of omitted records."""
    has_bodies: bool = True
    is_only_for_http: bool = False


EXPORT_FORMATS = {
    "jsonl": ExportFormat(
        title="JSONL",
        purpose="whole records; it verifies, and opens in mellow tui",
        writer="mellow.formats.writers:write_jsonl",
        start=r'\{"type":"manifest","format":"mellow-export",',
        has_chain=True,
    ),
    "csv": ExportFormat(
        title="CSV",
        purpose="the table's rows, for a spreadsheet",
        writer="mellow.formats.writers:write_csv",
        start=r"id,seq,started_at,[a-z_,]+,hash\n",
        has_bodies=False,
    ),
    "md": ExportFormat(
        title="Markdown",
        purpose="for people to read",
        writer="mellow.formats.writers:write_markdown",
        start=r"# Mellow export\n\n- version:",
    ),
    "har": ExportFormat(
        title="HAR",
        purpose="HTTP exchanges, for browsers and other tools",
        writer="mellow.formats.har_export:write_har",
        start=r'\{"log":\{"version":"1\.2","creator":\{"name":"Mellow",',
        is_only_for_http=True,
    ),
}
"""By name, which is also the file's extension."""
