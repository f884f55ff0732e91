"""One launch."""

from typing import NotRequired, TypedDict, cast

from fly.amounts import Asset
from fly.analytics.launch_details import LaunchDetails
from fly.analytics.launch_rows import has_known_venue
from fly.core.sanitize import sanitize_bytes, sanitize_text
from fly.evm.hashing import to_checksum_address
from fly.tools.results.common import ToolResult
from fly.tools.results.size import SIZE_BUDGET, measure_size
from fly.tools.results.summary import MarketFields, TokenNames, serialize_market, serialize_names
lazy from fly.tools.results.metadata import serialize_metadata

_MAX_DESCRIPTION_LENGTH, _MAX_LOGO_LENGTH, _MAX_LINK_LENGTH = 2048, 512, 256


class _Links(TypedDict, total=False):
    twitter: str
    telegram: str
    discord: str
    website: str
    farcaster: str


class CreatorText(TokenNames, _Links):
    description: str
    logo: str
    saved_details: NotRequired[dict[str, str]]


class _LaunchId(TypedDict, total=False):
    id: str


class LaunchResult(_LaunchId, MarketFields, ToolResult):
    creator: str
    fee_recipient: str
    curve: str | None
    launched_at: int | None
    supply: str | None
    graduation_threshold: str | None
    fee_bps: int | None
    creator_tax_bps: int | None
    creator_text: CreatorText
    warnings: NotRequired[list[str]]


def serialize_launch(details: LaunchDetails, stable: Asset) -> LaunchResult:
    state, launch, rates = details.summary.state, details.summary.state.launch, details.fee_rates
    launch_id: _LaunchId = {"id": details.id} if details.id else {}
    launch_time, has_rates = details.summary.launch_time, has_known_venue(state)
    fee_bps = rates.curve_fee_bps if state.phase == "curve" else rates.pool_fee_bps
    result: LaunchResult = {
        **launch_id,
        **serialize_market(details.summary, stable),
        "creator": to_checksum_address(launch.creator),
        "fee_recipient": to_checksum_address(launch.fee_recipient),
        "curve": to_checksum_address(launch.curve) if launch.has_curve else None,
        "launched_at": launch_time.timestamp if launch_time else None,
        "supply": Asset(launch.token).format(state.supply) if state.supply else None,
        "graduation_threshold": launch.pair.format(state.curve.threshold) if state.curve else None,
        "fee_bps": fee_bps if has_rates else None,
        "creator_tax_bps": state.creator_tax_bps if has_rates else None,
        "creator_text": _serialize_creator_text(details),
    }
    if details.saved_metadata_error:
        result["warnings"] = [f"Saved details are not shown: {details.saved_metadata_error.message}"]
    _truncate_texts(result)
    return result


def _serialize_creator_text(details: LaunchDetails) -> CreatorText:
    metadata = details.metadata
    links = {name: sanitize_bytes(text, _MAX_LINK_LENGTH) for name, text in metadata.links.items() if text}
    creator_text: CreatorText = {
        **serialize_names(details.summary),
        "description": sanitize_bytes(metadata.description, _MAX_DESCRIPTION_LENGTH),
        "logo": sanitize_bytes(metadata.logo, _MAX_LOGO_LENGTH),
        **cast("_Links", links),
    }
    if details.saved_metadata:
        creator_text["saved_details"] = serialize_metadata(details.saved_metadata, _MAX_DESCRIPTION_LENGTH)
    return creator_text


def _truncate_texts(result: LaunchResult) -> None:
    """Escaping can double a text's size, so the longest text is halved until `result` fits."""
    creator_text = result["creator_text"]
    groups = [cast("dict[str, str]", creator_text), creator_text.get("saved_details", {})]
    while measure_size(result) > SIZE_BUDGET:
        texts = [(text, group, key) for group in groups for key, text in group.items() if isinstance(text, str)]
        text, group, key = max(texts, key=lambda entry: len(entry[0]))
        group[key] = sanitize_text(text, len(text) // 2)
